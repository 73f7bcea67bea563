"""One suite for `Guard` and for `RemoteGuard` on a real server: a loop must not tell them apart."""

import gzip
import hashlib
import inspect
from contextlib import ExitStack, contextmanager
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ledger_store import verify
from medagentrx import InputError, LedgerError
from medagentrx.client import RemoteGuard
from medagentrx.criteria import Finding, Severity
from medagentrx.guard import Decision, Guard, Modification, Validation, Verdict
from tests.server.servers import in_thread
from tests.support import META, Site, better, cohort, run, scored, validation, worse

TABLE = cohort()
GOOD, BAD = better(TABLE), worse(TABLE)


@contextmanager
def opened(kind, site, seed=1):
    """Gives a function from a mode to a guard."""
    if kind == "Guard":
        yield lambda mode="thresholdout": site.guard(mode=mode, seed=seed)
        return
    with in_thread(site, seed=seed) as served:
        yield lambda mode="thresholdout": served.guard(
            "supervisor" if mode == "exact" else "agent", mode=mode
        )


@pytest.fixture(scope="module", params=["Guard", "RemoteGuard"])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def shared(kind, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("shared"), TABLE, looks=500)
    with opened(kind, site) as site.open:
        yield site


@pytest.fixture
def guard(shared):
    return shared.open()


@pytest.fixture
def fresh(kind, tmp_path):
    with ExitStack() as stack:

        def make(**plan):
            site = Site(tmp_path / "site", TABLE, **plan)
            site.open = stack.enter_context(opened(kind, site))
            return site

        yield make


def test_every_method_of_guard_is_there_with_the_same_signature():
    methods = [name for name in dir(Guard) if not name.startswith("_")]
    assert "submit" in methods
    for name in methods:
        # What a server's `status` gives depends on the token's role.
        ours, theirs = getattr(RemoteGuard, "own_status" if name == "status" else name), getattr(Guard, name)
        assert type(ours) is type(theirs)
        assert isinstance(ours, property) or inspect.signature(ours) == inspect.signature(theirs)


def test_the_same_search_gets_the_same_decisions(tmp_path):
    heard = []
    for kind in ("Guard", "RemoteGuard"):
        with opened(kind, Site(tmp_path / kind, TABLE, looks=12)) as open_guard:
            guard, rng = open_guard(), np.random.default_rng(0)
            # Near the boundary, where the noise decides.
            near = (TABLE["y_score"] + rng.normal(0, 0.065, len(TABLE)) for _ in range(13))
            own = (validation(better) if look % 3 == 0 else None for look in count())
            heard.append([guard.submit(scored(TABLE, s.clip(0, 1)), META, None, next(own)) for s in near])
    assert heard[0] == heard[1]
    assert {decision.allowed for decision in heard[0][:-1]} == {True, False}


def test_only_automatic_modifications_are_listed(guard):
    assert guard.allowed_modifications() == [Modification("M1", "retrain_same_architecture", True)]


@pytest.mark.parametrize(("candidate", "allowed"), [(GOOD, True), (BAD, False)])
def test_a_look_is_counted_and_tells_one_bit(shared, guard, candidate, allowed):
    before = guard.looks_remaining()
    decision = guard.submit(candidate, META)
    assert type(decision) is Decision
    assert (bool(decision), decision.verdict, decision.failed_checks) == (allowed, None, ())
    assert decision.looks_remaining == guard.looks_remaining() == before - 1
    verify(shared.ledger, receipts=[decision.receipt])


def test_exact_mode_names_the_failed_checks(shared):
    decision = shared.open("exact").submit(BAD, META)
    assert decision.verdict is Verdict.FAILED
    assert decision.failed_checks == ("PERF-001",)
    with pytest.raises(InputError, match="Choose `thresholdout` or `exact`"):
        shared.open("loud")


def test_findings_are_for_supervisors_and_not_for_agents(shared, guard):
    guard.submit(BAD, META | {"version": "flagged"})
    assert "flagged" in [
        each.version for each in shared.open("exact").findings.open().correlations("PERF-001")
    ]
    with pytest.raises(InputError, match="for supervisors, approvers and auditors"):
        guard.findings.correlations()


def written(path, data):
    path.write_bytes(data)
    return path


def in_parts(folder):
    (folder / "parts").mkdir()
    GOOD[:700].to_parquet(folder / "parts/a.parquet")
    GOOD[700:].to_parquet(folder / "parts/b.parquet")
    return folder / "parts"


FORMS = {
    "arrow": lambda _: pa.table(GOOD),
    "polars": lambda _: pl.from_pandas(GOOD),
    "index": lambda _: GOOD.set_index("row_id"),
    "shuffled, with categories": lambda _: GOOD.sample(frac=1, random_state=0).astype({"row_id": "category"}),
    "odd columns": lambda _: GOOD.assign(a=[{}] * len(GOOD), b=[1, "x"] * 750, c=1j, d=None, y_true=object()),
    "text path": lambda folder: str(written(folder / "c.parquet", GOOD.to_parquet())),
    "gzipped CSV": lambda folder: written(folder / "c.gz", gzip.compress(GOOD.to_csv().encode())),
    "folder": in_parts,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_scores(shared, guard, tmp_path, form):
    assert guard.submit(FORMS[form](tmp_path), META)
    kept = hashlib.sha256(b"float64\n" + GOOD["y_score"].to_numpy().tobytes()).hexdigest()
    assert shared.entries("look")[-1]["inputs"]["candidate"]["scores"] == kept


def test_metadata_arrives_as_it_was_written(shared, guard, tmp_path):
    text = "version: 1.10\nmodification_id: M1\ncard: {rate: 1e-3, who: [no, 'é 🩺']}"
    guard.submit(GOOD, written(tmp_path / "model.yaml", text.encode()))
    model = shared.entries("look")[-1]["request"]["model"]
    assert (model["version"], model["card"]) == ("1.10", {"rate": 0.001, "who": ["no", "é 🩺"]})


def test_a_stated_digest_is_held_against_the_files_own_bytes(guard, tmp_path):
    path = written(tmp_path / "c.csv", GOOD.to_csv().encode())
    meta = META | {"predictions_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    assert guard.submit(path, meta)
    assert guard.submit(GOOD, meta).failed_checks == ("DATA-006",)


def test_a_modification_that_is_not_automatic_is_refused_though_its_files_do_not_exist(shared, guard):
    before, refusals = guard.looks_remaining(), len(shared.entries("refusal"))
    decision = guard.submit("absent.parquet", META | {"modification_id": "M2"}, "absent.csv")
    assert (decision.verdict, decision.failed_checks) == (Verdict.OUTSIDE_PLAN, ("PLAN-002",))
    assert (guard.looks_remaining(), len(shared.entries("refusal"))) == (before, refusals + 1)


BAD_INPUT = {
    r"absent.parquet\) cannot be read": {"candidate": "absent.parquet"},
    r"manifest \(absent.csv\) cannot be read": {"manifest": "absent.csv"},
    "not ndarray": {"candidate": np.zeros(3)},
    "not NoneType": {"validation": Validation(GOOD, None)},
    "has no rows": {"candidate": GOOD[:0]},
    "lacks 1 of the 1,500": {"candidate": GOOD[1:]},
    "1 row whose `y_score` is missing": {"candidate": GOOD.assign(y_score=GOOD["y_score"].shift())},
    "not a probability": {"candidate": GOOD.assign(y_score=40.0)},
    "several values": {"candidate": GOOD.assign(y_score=[[0.4, 0.6]] * len(GOOD))},
    "2 columns named": {"candidate": pd.concat([GOOD, 1 - GOOD["y_score"]], axis=1)},
    "shares 1,500 row ids": {"validation": Validation(GOOD, TABLE)},
    "must be a `Validation": {"validation": (GOOD, TABLE)},
    "modification_id": {"model_meta": {"version": "2"}},
    "Cannot read absent.yaml": {"model_meta": "absent.yaml"},
    "`request_id` must be": {"request_id": 7},
    "must be printable": {"request_id": "a\nb"},
    "1 to 200 characters": {"request_id": "x" * 9000},
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_raises_and_writes_nothing(shared, guard, message):
    before = shared.entries()
    with pytest.raises(InputError, match=message):
        guard.submit(**{"candidate": GOOD, "model_meta": META} | BAD_INPUT[message])
    assert shared.entries() == before


def test_a_request_id_gets_its_answer_again_for_free_and_serves_one_submission(guard):
    first = guard.submit(GOOD, META, request_id=" é/1 ")
    again = guard.submit(pa.table(GOOD[::-1]), META, request_id=" é/1 ")
    assert (again, again.receipt, guard.looks_remaining()) == (first, first.receipt, first.looks_remaining)
    with pytest.raises(InputError, match="' é/1 ' was used for another submission"):
        guard.submit(BAD, META, request_id=" é/1 ")
    assert guard.submit(GOOD, META).looks_used == first.looks_used + 1


def test_validation_data_are_used_and_the_source_is_not_told(shared, guard):
    decision = guard.submit(GOOD, META, validation=validation(better))
    assert shared.entries("look")[-1]["observed"]["validation_slack"] > 0
    assert decision.reason == guard.submit(GOOD, META).reason


def test_a_report_is_recorded_for_free(shared, guard):
    before, finding = guard.looks_remaining(), Finding(Severity.BLOCKER, "Leak.", "", {"n": 1}, "llm_critic")
    verify(shared.ledger, receipts=[guard.report(finding, META)])
    assert shared.entries("report")[-1]["finding"] == vars(finding)
    assert guard.looks_remaining() == before
    for unusable in ("text", Finding(Severity.LOW, "No validator."), Finding("BAD", "", validator="v")):
        with pytest.raises(InputError, match="finding"):
            guard.report(unusable, META)


def test_a_preflight_finds_overlap_for_free_and_a_look_pays_for_it(fresh):
    guard = fresh(data={"forbid_overlap_on": ["patient_id"]}).open()
    assert guard.preflight(GOOD, META, cohort(50, prefix="t"))
    assert guard.preflight(GOOD, META, TABLE[:5]).failed_checks == ("DATA-002",)
    with pytest.raises(InputError, match="Pass `manifest`"):
        guard.submit(GOOD, META)
    assert guard.looks_remaining() == 20
    decision = guard.submit(GOOD, META, TABLE[:5])
    assert (decision.verdict, decision.looks_remaining) == (Verdict.FAILED, 19)


def test_a_spent_budget_refuses_all_but_a_repeat_and_the_ledger_replays(fresh):
    site = fresh(looks=2)
    guard = site.open()
    first, _ = guard.submit(GOOD, META, request_id="a"), guard.submit(BAD, META)
    assert guard.submit("absent.parquet", META).failed_checks == ("DATA-004",)
    assert guard.submit(GOOD, META, request_id="a") == first
    assert run("ledger", "replay", site.ledger).code == 0


def test_a_mode_that_the_plan_forbids_is_bad_input(fresh):
    site = fresh(guard={"modes": ["thresholdout"]})
    with pytest.raises(InputError, match="does not allow exact mode"):
        site.open("exact").submit(GOOD, META)


def test_only_a_server_takes_up_a_plan_adopted_meanwhile_and_a_damaged_ledger_gives_no_answer(fresh):
    site = fresh()
    guard = site.open()
    guard.submit(GOOD, META)
    site.write_plan(plan={"id": "TEST", "revision": 2})
    assert run("plan", "adopt", site.plan).code == 0
    assert guard.submit(GOOD, META).failed_checks == (("PLAN-001",) if isinstance(guard, Guard) else ())
    site.ledger.with_name("ledger.jsonl.head").write_text("{}")
    with pytest.raises(LedgerError):
        guard.submit(GOOD, META)
