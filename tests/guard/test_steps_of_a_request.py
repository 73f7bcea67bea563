"""What each step of a request does before anything is spent, and which requests are retries of another."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from unittest import mock

import pandas as pd
import pytest
import time_machine

from ledger_store.entry import sha256
from ledger_store.head import Head, read_signing_key
from medagentrx import InputError, LedgerError, Study
from medagentrx.audit.history import state_of
from medagentrx.audit.replay import replay
from medagentrx.criteria.protocol import Needs
from medagentrx.guard import Validation
from medagentrx.protocol import revisions
from medagentrx.protocol.evidence.references import ManifestRef, RefitRef, ScoresRef, SetRef
from medagentrx.protocol.jobs import FORMAL_CHECK, LOOK, PREFLIGHT
from medagentrx.protocol.records import Approval, Change, Pin, Refusal
from medagentrx.store import names
from medagentrx.store.login import login
from medagentrx.store.sets import Sources
from medagentrx.store.supervision import Supervision
from medagentrx.study import retries
from medagentrx.study.handling import Caller, Handler
from medagentrx.study.retries import checked_id
from medagentrx.study.submission import Submission
from tests.ledger_store.ledgers import beside
from tests.protocol.books import Books, inputs
from tests.support import AUROC, META, Site, better, cohort, fingerprint, scored, worse

TABLE, SECOND, TRAINING = cohort(400), cohort(300, 1, "s"), cohort(50, 2, "t")
GOOD, BAD = better(TABLE), worse(TABLE)
OVERLAP, HELD, STAGED = (
    {"forbid_overlap_on": ["patient_id"]},
    {"max_gain": 0.001},
    {"accrual": {"max_events": 900}},
)


class Desk(Site):
    """Each request comes from a new process, as far as the guard can tell."""

    def __init__(self, folder, table=TABLE, sources=(), **plan):
        self.settings = {"max_updates": 4, "criteria": [AUROC | {"margin": 0.1}]} | plan
        super().__init__(folder, table, **self.settings)
        self.sources = {"previous": self.previous, **dict(sources)}

    def handler(self):
        return Handler.at(self.plan, None, Sources(**self.sources))

    def ask(self, job=FORMAL_CHECK, candidate=GOOD, caller=None, meta=META, handler=None, **submitted):
        submission = Submission(candidate=candidate, model_meta=meta, **submitted)
        return (handler or self.handler()).handle(job, "exact", None, submission, Caller(caller))

    def cut_off(self, *arguments, **submitted):
        """Stopped once it has paid."""
        with (
            mock.patch("medagentrx.study.handling.observe", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            self.ask(*arguments, **submitted)

    def enter(self, record):
        with (handler := self.handler()).held():
            handler.ledger.append(record)

    def unsign(self):
        """As after a crash between the last line and its head."""
        lines, head = self.ledger.read_bytes().splitlines(), beside(self.ledger, "head")
        key, name = (
            read_signing_key(beside(self.ledger, "signing-key")),
            Head.from_bytes(head.read_bytes()).ledger,
        )
        head.write_bytes(Head.signed(key, name, len(lines) - 1, sha256(lines[-2])).to_bytes())

    def revise(self, revision, table=None, **changes):
        self.write_plan(table, **self.settings | changes, plan={"id": "TEST", "revision": revision})
        with (handler := self.handler()).held() as state:
            handler.ledger.append(revisions.adopt(state, handler.plan))

    def paid(self):
        return len(self.entries("reservation"))


def test_without_a_name_or_a_token_the_login_is_recorded_as_the_asker():
    assert [Caller(name).named(None) for name in (None, "a token")] == [login(), None]


def test_a_request_id_is_printable_text_of_up_to_200_characters():
    assert checked_id("a" * 200) == "a" * 200
    for wrong in ("", "a" * 201, "a\nb"):
        with pytest.raises(InputError, match="must be printable text"):
            checked_id(wrong)


@pytest.mark.parametrize("bad", [{"meta": None}, {"candidate": GOOD[1:]}])
def test_bad_input_starts_no_ledger(tmp_path, bad):
    with pytest.raises(InputError, match=r"model_meta`: a model|r000000"):
        Desk(tmp_path).ask(LOOK, **bad)
    assert not list(tmp_path.glob("ledger*"))


def test_a_preflight_measures_nothing_and_the_hook_for_timing_surrounds_all_that_is_written(tmp_path):
    desk, seen = Desk(tmp_path), []

    @contextmanager
    def timed(request, state):
        seen.append(state.at[0])
        yield
        seen.append(state.at[0])

    (handler := desk.handler()).under_the_lock = timed
    desk.ask(PREFLIGHT, handler=handler)
    assert (seen, [entry["kind"] for entry in desk.entries()]) == ([0, 2], ["open", "pin", "preflight"])


@pytest.mark.parametrize(
    "limit",
    [{}, {"update_frequency": {"max_per": "month", "count": 1}}, {"performance": {"checks_a_year": 2}}],
)
def test_behind_the_ledgers_clock_only_a_plan_without_a_calendar_releases(tmp_path, limit):
    desk, later = Desk(tmp_path, **limit), datetime.now(UTC) + timedelta(days=400)
    with time_machine.travel(later):
        desk.ask(LOOK)
    assert desk.ask(LOOK).record.request.date == str(later.date())
    if limit:
        with pytest.raises(LedgerError, match="limits updates by the calendar"):
            desk.ask()
    else:
        assert desk.ask(by="Scientist").record.request.by == "Scientist"


def test_a_look_that_was_cut_off_is_finished_only_under_its_id_and_its_plan(tmp_path):
    desk = Desk(tmp_path)
    desk.cut_off(LOOK, request_id="a"), desk.cut_off(LOOK, request_id="b"), desk.cut_off()
    with pytest.raises(InputError, match="used for another submission"):
        desk.ask(LOOK, BAD, request_id="a")
    assert [desk.ask(LOOK, request_id=each).record.look for each in ("a", None)] == [1, 4]
    assert desk.ask().record.look == 3
    desk.revise(2)
    with pytest.raises(InputError, match="begun under an earlier plan"):
        desk.ask(LOOK, request_id="b")
    assert desk.ask(LOOK, request_id="a").record.look == 1, "a look's answer is told again under any plan"


@pytest.mark.parametrize("since", ["nothing", "another candidate", "an update", "an addition", "a revision"])
def test_a_verdict_that_a_crash_kept_back_is_told_unless_the_question_is_new(tmp_path, since):
    desk = Desk(tmp_path)
    desk.ask(candidate=BAD)
    desk.unsign()
    if since == "an update":
        desk.enter(Change("update", "Custodian", "Mended.", "2025-05-15"))
    elif since == "an addition":
        Study.open(desk.plan).add_data(SECOND)
    elif since == "a revision":
        desk.revise(2)
    table = BAD if since != "another candidate" else scored(TABLE, 1 - GOOD["y_score"])
    desk.ask(candidate=pd.concat([table, worse(SECOND)]))
    assert desk.paid() == (1 if since == "nothing" else 2)


def test_a_check_that_waits_is_told_again_only_to_its_asker_and_until_it_lapses(tmp_path):
    desk = Desk(tmp_path, performance=HELD, approvals={"approvers": {"Lead": "e" * 64}, "release": 1})
    first = desk.ask(by="A", request_id="a")
    assert desk.ask(by="A").seq == desk.ask(by="A", request_id="a").seq == first.seq
    others = [desk.ask(by="B", request_id=None), desk.ask(by="A", request_id="b")]
    assert [each.record.look for each in others] == [2, 3]
    desk.enter(Approval(1, "Lead", "Read.", first.record.request.date, True))
    assert desk.ask(by="A", request_id="a").release.look == 1
    with pytest.raises(InputError, match="has lapsed without its approval"):
        desk.ask(by="A", request_id="b")


def test_only_a_new_check_that_tests_its_candidate_must_name_the_check_that_it_would_end(tmp_path):
    desk = Desk(tmp_path, performance=STAGED, data=OVERLAP, criteria=[AUROC])
    near, other = (
        scored(TABLE, (TABLE["y_score"] * share + GOOD["y_score"] / 99) / 2) for share in (1, 0.99)
    )
    desk.cut_off(candidate=BAD, manifest=TRAINING)
    assert desk.ask(candidate=near, manifest=TRAINING).record.verdict == "UNDECIDED"
    with pytest.raises(InputError, match="this candidate is undecided"):
        desk.ask(candidate=near, manifest=TRAINING)
    with pytest.raises(InputError, match="would end a check for good"):
        desk.ask(candidate=other, manifest=TRAINING)
    assert desk.ask(LOOK, other, manifest=TRAINING).record.look == 3
    assert desk.ask(candidate=other, manifest=TABLE).record.failed_checks == ("DATA-002",)
    assert desk.ask(candidate=BAD, manifest=TRAINING).record.look == 1


def test_a_retry_is_known_by_its_values_and_not_by_its_files_or_the_custodians_comparators(tmp_path):
    desk = Desk(tmp_path, data=OVERLAP, criteria=[AUROC | {"vs": ["previous", "anchor", "best"]}])
    GOOD.to_parquet(file := tmp_path / "candidate.parquet")
    own = Validation(better(TRAINING), TRAINING)
    first = desk.ask(LOOK, file, request_id="a", manifest=TRAINING, validation=own)
    assert desk.ask(LOOK, request_id="a", manifest=TRAINING, validation=own).seq == first.seq
    for changed in ({"manifest": TRAINING[1:]}, {"validation": Validation(worse(TRAINING), TRAINING)}):
        with pytest.raises(InputError, match="used for another submission"):
            desk.ask(LOOK, request_id="a", **{"manifest": TRAINING, "validation": own} | changed)


def test_the_secondary_holdout_is_pinned_and_its_scores_are_part_of_a_submission(tmp_path):
    desk = Desk(
        tmp_path,
        sources={"secondary_holdout": SECOND},
        criteria=[AUROC, {"validator": "honest_eval.secondary_holdout"}],
        data={"secondary_holdout": {"sha256": fingerprint(SECOND)}},
    )
    both = pd.concat([GOOD, better(SECOND)])
    first = desk.ask(candidate=both, request_id="a")
    assert (desk.ask(candidate=both, request_id="a").seq, len(desk.entries("pin"))) == (first.seq, 2)
    with pytest.raises(InputError, match="used for another submission"):
        desk.ask(candidate=pd.concat([GOOD, worse(SECOND)]), request_id="a")


def test_a_recalibration_is_retried_by_its_metadata_even_once_it_is_in_service(tmp_path):
    kinds = [{"id": "M1", "type": "recalibrate", "automatic": True}]
    desk, meta = Desk(tmp_path, modifications=kinds), META | {"recalibration": {"intercept": 0.01}}
    first = desk.ask(candidate=None, meta=meta, request_id="a")
    assert first.release and desk.ask(candidate=None, meta=meta, request_id="a").seq == first.seq


def test_only_a_check_is_stopped_by_a_comparator_that_runs_backwards(tmp_path):
    desk = Desk(tmp_path, TABLE.assign(y_score=1 - TABLE["y_score"]))
    assert desk.ask(LOOK).record.told.allowed
    with pytest.raises(InputError, match="the previous model"):
        desk.ask()
    assert desk.paid() == 1


def test_a_new_edition_is_refused_once_its_pin_shows_that_its_looks_are_spent(tmp_path):
    desk = Desk(tmp_path, looks=2)
    desk.ask(LOOK)
    for revision, allowed in ((2, True), (3, False)):
        TABLE[revision:].to_parquet(desk.previous)
        desk.revise(revision, TABLE[revision:])
        assert desk.ask(LOOK).record.told.allowed is allowed
    assert [entry["kind"] for entry in desk.entries()[-2:]] == ["pin", "refusal"]


def test_a_supervisors_refit_runs_once_for_a_request_that_will_be_measured_and_must_agree(tmp_path):
    desk, runs = Desk(tmp_path, data=OVERLAP), []

    def refit(rules, training, rows, hidden):
        runs.append(len(rows))
        return GOOD["y_score"].to_numpy(), {}

    def ask(candidate=GOOD, manifest=TRAINING, **more):
        return desk.ask(
            candidate=candidate, manifest=manifest, supervision=Supervision(refit, 0), **more
        ).record

    assert ask(manifest=TABLE).failed_checks == ("DATA-002",)
    assert ask(meta=META | {"modification_id": "M9"}).told.failed_checks == ("PLAN-002",)
    assert runs == [] and ask(BAD).told.failed_checks == ("DATA-006",)
    assert (ask().refits, runs) == ("supervised", [400, 400])
    with (
        mock.patch("medagentrx.study.submission.SubmissionReader.refit"),
        pytest.raises(InputError, match="Run it again"),
    ):
        ask(meta=META | {"version": "3"})


def test_a_table_that_is_mended_after_a_refusal_or_an_error_is_read_again(tmp_path):
    desk = Desk(tmp_path)
    handler = desk.handler()
    TABLE[1:].to_parquet(desk.previous)
    assert desk.ask(LOOK, handler=handler).record.told.failed_checks == ("DATA-001",)
    TABLE.drop(columns="y_score").to_parquet(desk.previous)
    with pytest.raises(InputError, match="y_score"):
        desk.ask(LOOK, handler=handler)
    TABLE.to_parquet(desk.previous)
    assert desk.ask(LOOK, handler=handler).record.told.allowed


def test_a_set_is_pinned_ahead_only_if_it_and_its_comparator_are_the_plans(tmp_path):
    desk = Desk(tmp_path)
    TABLE[1:].to_parquet(desk.previous)
    with pytest.raises(InputError, match="DATA-001"):
        desk.handler().pin()
    assert not desk.ledger.exists()
    TABLE.to_parquet(desk.previous)
    desk.handler().pin(query="SELECT 1")
    assert [entry["query"] for entry in desk.entries("pin")] == ["SELECT 1"]
    TABLE.assign(y_score=0.5).to_parquet(desk.previous)
    with pytest.raises(InputError, match="DATA-006"):
        desk.handler().pin()


@pytest.mark.parametrize("writes", [False, True, None])
def test_only_an_act_that_may_write_records_a_crash(tmp_path, writes):
    desk = Desk(tmp_path)
    desk.handler().pin()
    desk.unsign()
    with desk.handler().held() if writes is None else desk.handler().under_its_plan(writes=writes):
        assert len(desk.entries("recovery")) == (writes is not False)


def test_no_set_is_pinned_and_no_record_changed_under_a_plan_that_is_not_in_force(tmp_path):
    desk = Desk(tmp_path)
    stale, late = desk.handler(), desk.handler()
    stale.pin()

    def revised_meanwhile(plan, hold=late.ledger.hold):
        desk.revise(2)
        return hold(plan)

    late.ledger.hold = revised_meanwhile
    for act in (
        late.under_its_plan(writes=True).__enter__,
        stale.under_its_plan(writes=False).__enter__,
        stale.pin,
    ):
        with pytest.raises(InputError, match="PLAN-001"):
            act()
    assert stale.status().revision == 2


def test_a_mistyped_path_starts_no_second_ledger_under_a_plan_that_pins_its_key(tmp_path):
    (first := Desk(tmp_path / "first")).handler().pin()
    key, pinned = beside(first.ledger, "signing-key"), sha256(bytes.fromhex(first.entries()[0]["public_key"]))
    desk, typo = Desk(tmp_path / "second", ledger_signing_key_sha256=pinned), tmp_path / "typo.jsonl"
    Handler.at(desk.plan, None, Sources(desk.previous), key).pin()
    Handler.at(desk.plan, desk.ledger, Sources(desk.previous), key).pin()
    with pytest.raises(LedgerError, match="this plan has one"):
        Handler.at(desk.plan, typo, Sources(desk.previous), key)
    assert not Handler.at(first.plan, typo, Sources(first.previous), key).ledger.exists()
    with pytest.raises(LedgerError, match="pins another key"):
        Handler.at(desk.plan, typo, Sources(desk.previous)).pin()


def test_a_check_that_was_cut_off_is_finished_on_its_own_rows_though_patients_have_come(tmp_path):
    desk = Desk(tmp_path)
    desk.cut_off()
    Study.open(desk.plan).add_data(SECOND)
    assert (desk.ask().record.inputs.added, desk.paid()) == ((), 1)


def test_a_table_for_other_rows_is_no_retry_and_one_for_the_same_rows_must_score_them_all(tmp_path):
    desk = Desk(tmp_path, performance={"release_rows": "fresh"})
    desk.ask(LOOK, request_id="a")
    with pytest.raises(InputError, match="lacks 1 of the 400"):
        desk.ask(LOOK, GOOD[1:], request_id="a")
    desk.cut_off()
    Study.open(desk.plan).add_data(SECOND)
    assert desk.ask(candidate=better(SECOND)).record.look == 3


def test_a_retry_on_added_patients_is_known_from_another_file(tmp_path):
    desk, both = Desk(tmp_path), pd.concat([GOOD, better(SECOND)])
    desk.handler().pin()
    Study.open(desk.plan).add_data(SECOND)
    both.to_parquet(file := tmp_path / "candidate.parquet")
    assert desk.ask(candidate=file, request_id="a").seq == desk.ask(candidate=both, request_id="a").seq


def test_the_locked_sets_patients_are_pinned_only_from_the_locked_set(tmp_path):
    desk = Desk(tmp_path, release=SECOND, sources={"test_set": TABLE, "release_set": SECOND})
    desk.ask(LOOK)
    desk.revise(2, data={"cluster_by": "patient_id"})
    desk.sources |= {"test_set": TABLE[1:], "previous": pd.concat([TABLE, SECOND])}
    with pytest.raises(InputError, match="The locked set's ids or labels"):
        desk.ask(candidate=better(SECOND))


def test_what_counts_as_the_content_of_a_submission():
    def content(salt="", refit=None, model=None, control="c", second="s"):
        columns = {"id": f"{salt}ids"}
        read = inputs(
            candidate=ScoresRef("scores", model=model),
            controls={"shuffled": control},
            manifest=ManifestRef(1, keys=columns),
            validation=inputs(SetRef("own", columns)),
            secondary=inputs(SetRef("second", columns), candidate=second),
            refit=refit,
        )
        return retries._content(read, Books().request(), lambda digest: digest.removeprefix("salted "))

    refit = RefitRef("refit", 0, 0.0)
    assert content(control="other") != content() == content(salt="salted ") != content(second="other")
    assert content(refit=refit) == content(refit=refit, control="the supervisor's own")
    assert content(model="bytes") == content(model="bytes", second="not run yet")


@pytest.mark.parametrize("act", ["look", "pin", "held", "under_its_plan"])
def test_threads_that_share_a_handler_take_turns_with_its_sets(tmp_path, act):
    desk, owned = Desk(tmp_path), []
    desk.handler().pin()
    handler = desk.handler()

    def hold(plan, usual=handler.ledger.hold):
        with ThreadPoolExecutor(1) as other:
            owned.append(not other.submit(handler._busy.acquire, blocking=False).result())
        return usual(plan)

    handler.ledger.hold = hold
    with {"held": handler.held(), "under_its_plan": handler.under_its_plan(writes=True)}.get(
        act, nullcontext()
    ):
        {"look": lambda: desk.ask(LOOK, handler=handler), "pin": handler.pin}.get(act, list)()
    assert owned == [True]


def test_a_check_that_was_paid_for_is_finished_on_what_it_had_read(tmp_path):
    (desk := Desk(tmp_path)).cut_off()
    with (
        mock.patch("medagentrx.study.handling.require_not_backwards", pytest.fail),
        mock.patch("medagentrx.study.handling.SubmissionReader.with_uncorrected", pytest.fail),
    ):
        assert (desk.ask().record.verdict, desk.paid()) == ("ACCEPTED", 1)


def test_a_check_that_fails_before_any_label_is_not_prepared_a_second_way(tmp_path):
    desk = Desk(tmp_path, data=OVERLAP)
    with mock.patch("medagentrx.study.handling.SubmissionReader.with_uncorrected", pytest.fail):
        assert desk.ask(manifest=TABLE).record.verdict == "FAILED"


def test_a_new_edition_of_closed_rows_is_not_checked_beside_a_fresh_batch(tmp_path):
    fresh, edition = cohort(300, 3, "f"), SECOND[10:]
    everyone = pd.concat([TABLE, SECOND, fresh])
    sources = {"test_set": TABLE, "release_set": SECOND, "previous": everyone}
    desk = Desk(tmp_path, sources=sources, release=SECOND)
    assert desk.ask(candidate=worse(everyone)).record.verdict == "FAILED"
    Study.open(desk.plan, **sources).add_data(fresh)
    desk.sources["release_set"] = edition
    desk.revise(2, release=edition, criteria=[AUROC | {"margin": 0.3}])
    assert isinstance(desk.ask(candidate=better(everyone)).record, Refusal) and desk.paid() == 1
    assert desk.ask(candidate=better(everyone)).record.inputs.fingerprints == (fingerprint(fresh),)


def test_a_retry_does_not_bring_back_the_table_that_its_look_began_with(tmp_path):
    desk = Desk(tmp_path, TABLE.assign(age=60.0))
    desk.cut_off(LOOK, request_id="a")
    wider = Handler.at(desk.plan, None, Sources(previous=TABLE.assign(age=60.0, lab=1.0)))
    with wider.held() as state:  # as for the first model that reads another column
        loaded = wider._sets.loaded(state, "locked set", Needs(features=("lab",)))
        wider.ledger.append(Pin(wider._sets.baseline(state, loaded)), wider._sets.evidence)
    newest = state_of(desk.ledger).pins[fingerprint(TABLE)].version.table
    assert desk.ask(LOOK, request_id="a").record.look == 1
    assert state_of(desk.ledger).pins[fingerprint(TABLE)].version.table == newest
    assert [each.name for each in names.tables(desk.ledger).iterdir()] == [newest]
    assert replay(desk.ledger).looks == 1


@pytest.mark.parametrize(
    ("name", "table", "pinned"), [("locked set", TABLE, False), ("release set", SECOND, True)]
)
def test_a_column_that_only_a_check_reads_is_pinned_with_the_release_set(tmp_path, name, table, pinned):
    sources = {
        "test_set": TABLE.assign(age=60),
        "release_set": SECOND.assign(age=60),
        "previous": pd.concat([TABLE, SECOND]),
    }
    handler = (desk := Desk(tmp_path, sources=sources, release=SECOND)).handler()
    handler.rules = mock.Mock(look=handler.rules.look, check=mock.Mock(needs=Needs(features=("age",))))
    handler.pin(name)
    assert ("feature age" in state_of(desk.ledger).pins[fingerprint(table)].columns) is pinned
