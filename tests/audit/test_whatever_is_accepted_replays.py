"""No value that a caller controls can leave a ledger that an auditor cannot replay or report on."""

import sys
import tempfile
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from medagentrx import InputError
from medagentrx.audit.findings import Findings
from medagentrx.audit.replay import replay
from medagentrx.criteria import Finding, Severity
from medagentrx.guard import Validation
from tests.support import AUROC, META, Site, better, cohort, run

TABLE, OWN = cohort(40), cohort(40, seed=1, prefix="v")
SEEDED = settings(max_examples=40, deadline=None, derandomize=True, database=None)

EDGES = [1e308, -1e308, sys.float_info.max, 5e-324, 1e-300, 1e154, -0.0, 0.0, 1.0]
FLOATS = st.sampled_from(EDGES) | st.floats()
TEXT = st.sampled_from(["\ud800", "\0", "a\nb", "\u2028", "{{", "'", "=1"]) | st.text(min_size=1, max_size=9)
KEYS = st.sampled_from(["slack", "level", "alpha", "message", "salt", "passed", "to_json", "file"]) | TEXT
VALUES = st.recursive(
    st.none() | st.booleans() | FLOATS | TEXT | st.sampled_from([10**400, -(2**64), 2**53 + 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
MAPPINGS = st.dictionaries(KEYS, VALUES, max_size=3)
METAS = st.fixed_dictionaries(
    {"version": st.just("2") | TEXT, "modification_id": st.sampled_from(["M1"] * 5) | TEXT},
    optional={"card": MAPPINGS, "previous_version": TEXT},
)


def audit(site):
    if site.ledger.exists():
        assert replay(site.ledger).unanswered == 0
        Findings(site.ledger).rows()
        ran = run("ledger", "report", site.ledger, "--out", site.folder / "report")
        assert ran.code == 0, ran.err


@SEEDED
@example(Finding(Severity.LOW, "large", figures={"x": 1e308}, validator="llm_critic"), META)
@given(st.builds(Finding, st.sampled_from(Severity), TEXT, TEXT, MAPPINGS, TEXT), METAS)
def test_a_report(finding, meta):
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, TABLE)
        with suppress(InputError):
            site.guard().report(finding, meta)
        audit(site)


@SEEDED
@example(META | {"card": {"x": 1e308}}, None, None, None)
@example(META, None, 5e-324, 0.0)
@given(METAS, st.none() | TEXT, st.none() | FLOATS, st.none() | FLOATS)
def test_metadata_ids_and_settings(meta, request_id, noise_scale, threshold):
    with tempfile.TemporaryDirectory() as folder:
        site, own = Site(folder, TABLE), Validation(better(OWN), OWN)
        with suppress(InputError):
            guard = site.guard(noise_scale=noise_scale, threshold=threshold)
            guard.preflight(better(TABLE), meta)
            guard.submit(better(TABLE), meta, None, own, request_id)
        with suppress(InputError):
            site.check(better(TABLE), meta, request_id=request_id)
        audit(site)


@pytest.mark.parametrize("task", ["binary", "regression"])
@SEEDED
@given(*[st.lists(st.sampled_from(EDGES), max_size=3)] * 4, st.sampled_from(["exact", "thresholdout"]))
def test_scores_validation_data_and_manifests(task, scores, own_scores, own_labels, features, mode):
    def planted(table, column, values):
        return table.assign(**{column: [*values, *table[column][len(values) :].astype(float)]})

    binary = task == "binary"
    losses = [AUROC | {"metric": name} for name in (("auroc", "log_loss") if binary else ("mse", "mae"))]
    table = TABLE if binary else TABLE.assign(y_true=TABLE["risk"])
    scores, own_scores = ([min(abs(v), 1.0) if binary else v for v in each] for each in (scores, own_scores))
    own = Validation(
        planted(better(OWN), "y_score", own_scores), planted(OWN, "y_true", own_labels * (not binary))
    )
    candidate, manifest = planted(better(TABLE), "y_score", scores), planted(OWN, "blur", features)
    with tempfile.TemporaryDirectory() as folder:
        site = Site(folder, table, task=task, criteria=losses)
        site.guard(mode=mode).submit(candidate, META, manifest, own)
        entry = site.check(candidate, manifest=manifest).entry
        audit(site)
        ran = run("ledger", "report", site.ledger, "--entry", entry, "--out", site.folder / "check")
        assert ran.code == 0, ran.err
