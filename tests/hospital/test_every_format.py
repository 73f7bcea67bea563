"""The same data give the same result, whatever carried them. And no rewriting of ids hides a leak."""

import itertools
import uuid

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from medagentrx import InputError
from medagentrx.outcomes.tasks.binary import BINARY
from medagentrx.protocol.evidence import roles
from medagentrx.tables.reader import read_table
from tests.hospital.files import IN_MEMORY, WRITERS, saved
from tests.support import AUROC, META, Site, better, cohort, fingerprint

QUICK = {
    "phases": [Phase.generate],
    "derandomize": True,
    "deadline": None,
    "suppress_health_check": list(HealthCheck),
}
_NUMBERS = itertools.count()


def patients(n, seed, prefix):
    rng, table = np.random.default_rng(seed), cohort(n, seed, prefix)
    table["lab"] = np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(size=n).round(2))
    table["icd"] = rng.choice(["0117", "117", "250", "250.0", "V45"], n)
    table["admitted"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 365, n), "D")
    table["admitted"] = table["admitted"].dt.strftime("%Y-%m-%d")
    return table.assign(y_score=table["y_score"].round(6), risk=table["risk"].round(6)).drop(columns="blur")


@settings(max_examples=2, **QUICK)
@given(seed=st.integers(0, 2**31), leaked=st.booleans())
def test_one_fingerprint_and_one_verdict(tmp_path, seed, leaked):
    table, trained = patients(300, seed, "r"), patients(200, seed + 1, "t")
    trained = pd.concat([trained, table[: 9 * leaked].assign(patient_id="new")], ignore_index=True)
    candidate = better(table).round(6).sample(frac=1, random_state=0).reset_index(drop=True)
    rule = {"field": "admitted", "op": "between", "value": ["2023-01-01", "2023-12-31"]}
    validators = [{"validator": f"honest_eval.{name}"} for name in ("row_overlap", "label_proxy")]
    site = Site(
        folder := tmp_path / str(next(_NUMBERS)),
        table,
        looks=100,
        criteria=[AUROC, {"metric": "brier", "test": "at_most", "value": 0.3}, *validators],
        data={"forbid_overlap_on": ["patient_id"], "training_inclusion": rule},
        performance={"subgroups": {"by": ["sex", "icd"], "max_drop": 0.3, "min_events": 5}},
    )
    for number, how in enumerate([*IN_MEMORY, *WRITERS]):
        locked, scores, manifest = (
            saved(frame, how, folder / f"{number}-{name}")
            for name, frame in {"locked": table, "scores": candidate, "manifest": trained}.items()
        )
        assert roles.fingerprint(read_table(locked, how), BINARY) == fingerprint(table)
        site.guard(mode="exact", previous=locked).submit(scores, META, manifest)
        look, first = site.entries("look")[-1], site.entries("look")[0]
        assert len(site.entries("look")) == number + 1, (how, site.entries()[-1].get("failures"))
        for part in ("keys", "features"):
            assert look["inputs"]["manifest"][part] == first["inputs"]["manifest"][part], how
        assert (look["verdict"], look["observed"]) == (first["verdict"], first["observed"]), how
    assert ("honest_eval.row_overlap" in first["failed_checks"]) == leaked


STYLES = {
    "plain": str,
    "padded": "{:09}".format,
    "prefixed": "P{:07}".format,
    "hyphen": "P-{:07}".format,
    "site and number": lambda n: f"{n % 89 + 1:03}-{n:07}",
    "nine digits": lambda n: str(400_000_001 + 7 * n),
    "twelve digits": lambda n: str(912_345_678_901 + 7 * n),
    "eighteen digits": lambda n: str(123_456_789_012_345_679 + 1_000_003 * n),
    "uuid": lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))),
}


def _if_number(rewrite):
    return lambda ids: rewrite(ids.astype("int64")) if ids.str.isdecimal().all() else ids


REWRITES = {
    "none": lambda ids: ids,
    "lower": lambda ids: ids.str.lower(),
    "upper": lambda ids: ids.str.upper(),
    "bytes": lambda ids: ids.map(lambda each: str(each.encode())),
    "quoted": lambda ids: "'" + ids + "'",
    "Excel's formula": lambda ids: '="' + ids + '"',
    "odd spaces": lambda ids: "\u00a0" + ids + "\u200b",
    "full width": lambda ids: ids.map(lambda each: "".join(chr(ord(c) + 0xFEE0) for c in each)),
    "no zeros": lambda ids: ids.str.replace(r"(^|\D)0+(\d)", r"\1\2", regex=True),
    "more zeros": lambda ids: ids.str.replace(r"^(\D*)(\d)", r"\g<1>00\2", regex=True),
    "no hyphens": lambda ids: ids.str.replace("-", ""),
    "underscores": lambda ids: ids.str.replace("-", "_"),
    "no prefix": lambda ids: ids.str.replace(r"^P-?", "", regex=True),
    "a prefix": lambda ids: "MRN:" + ids,
    "a suffix": lambda ids: ids + "_v2",
    "hashed": lambda ids: ids.map(lambda each: uuid.uuid3(uuid.NAMESPACE_OID, each).hex[:24]),
    "integers": _if_number(lambda ids: ids),
    "floats": _if_number(lambda ids: ids.astype(float)),
    "float32": _if_number(lambda ids: ids.astype("float32")),
    "thousands": _if_number(lambda ids: ids.map("{:,}".format)),
    "six digits": _if_number(lambda ids: ids.map("{:g}".format)),
    "Excel's 15 digits": _if_number(
        lambda ids: ids.map(lambda each: str(each)[:15].ljust(len(str(each)), "0"))
    ),
    "Excel's exponent": _if_number(lambda ids: ids.map("{:.5E}".format)),
}


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=2, **QUICK)
@given(seed=st.integers(0, 2**31), planted=st.integers(1, 40), how=st.sampled_from(["csv", "parquet"]))
def test_planted_patients_are_found_or_there_is_a_message(tmp_path, style, seed, planted, how):
    numbers = np.random.default_rng(seed).permutation(900_000)[:300] + 1
    ids = pd.Series([STYLES[style](int(each)) for each in numbers])
    folder = tmp_path / str(next(_NUMBERS))
    site = Site(
        folder, cohort(100).assign(patient_id=ids[:100]), looks=50, data={"forbid_overlap_on": ["patient_id"]}
    )
    guard, scores = site.guard(), better(site.table)
    assert guard.preflight(scores, META, pd.DataFrame({"patient_id": ids[100:]})).allowed
    for name, rewrite in REWRITES.items():
        manifest = pd.DataFrame({"patient_id": rewrite(ids[100 - planted :])})
        try:
            found = guard.preflight(scores, META, saved(manifest, how, folder / "manifest")).failed_checks
        except InputError as error:
            assert "patient_id" in str(error), name
        else:
            assert found == ("DATA-002",), name
