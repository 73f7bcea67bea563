"""Whose scores a candidate is compared with. Each model adds its own shift to `x`, and is known by that."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import CustodyError, InputError
from medagentrx.models import Model, ModelFailure
from medagentrx.models.failures import Interrupted
from medagentrx.models.files import FileChanged
from medagentrx.plan.model import HeldModel, ModelSpec, SetSpec
from medagentrx.protocol.evidence.references import Conditions, Inputs, ScoresRef
from medagentrx.store import names, scores
from medagentrx.store.scores import CannotScore, Store
from tests.protocol.books import plan
from tests.store.shelf import NOTHING, ROWS, Shelf, name_of, rows, scored
from tests.store.test_running_on_patients import Function, answers, x_of

X = Needs(features=("x",))
ANCHORED = {"criteria": (replace(plan().criteria[0], vs=("previous", "anchor")),)}
BEST = {"criteria": (replace(plan().criteria[0], vs=("previous", "best")),)}
SEALED, BATCH = rows("r"), rows("b")


@pytest.fixture
def runs(monkeypatch):
    """A model's digest is its shift. One that is no number fails."""

    def runner_for(model, task, spec, hidden, outputs, files, work):
        def function(batch):
            if model == "broken":
                raise ModelFailure("crash", "")
            return x_of(batch) + float(model)

        made.append(runner := Function(function))
        runner.outputs = outputs
        return runner

    made = []
    monkeypatch.setattr(scores, "runner_for", runner_for)
    monkeypatch.setattr(
        Store, "bytes_of", lambda self, model: self.evidence._added.setdefault(model.sha256, model.sha256)
    )
    return made


def holding(folder, shift="0.1", outputs=(), **more):
    return Shelf(folder, model=ModelSpec(("x",), current=HeldModel(shift, ("x",)), outputs=outputs), **more)


def sealing(folder, **more):
    shelf = Shelf(folder, release_test_set=SetSpec(name_of(SEALED), 5), **more)
    shelf.lock()
    return shelf


def compared(shelf, *parts, checking=True, needs=NOTHING, **sources):
    store = shelf.store(**sources)
    loaded = [store.part(shelf.state, each, needs) for each in parts or [shelf.name]]
    return store.compared(shelf.state, loaded, checking)


def previous(shelf, needs=NOTHING, **sources):
    return shelf.shift(shelf.baseline(needs, **sources).previous)


def test_scores_that_are_left_out_are_the_pinned_ones_and_others_are_shown_as_they_are(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    assert previous(shelf) == (0.1, None) and shelf.baseline().anchor is None
    assert previous(shelf, previous=scored(shelf.table, 0.5)) == (0.5, None)
    scored(shelf.table, 0.6).to_parquet(tmp_path / names.PREVIOUS)
    assert previous(shelf) == (0.6, None)


def test_a_retired_models_table_gives_way_to_the_model_in_service(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    shelf.release(0.2)
    assert previous(shelf) == previous(shelf, previous=scored(shelf.table, 0.1)) == (0.2, None)
    assert previous(shelf, previous=scored(shelf.table, 0.5)) == (0.5, None)


def test_a_release_on_other_rows_leaves_the_first_scores_here_marked_as_retired(tmp_path):
    shelf = sealing(tmp_path)
    shelf.pin(shelf.baseline(name="release set", release_set=SEALED, previous=scored(SEALED, 0.1)))
    shelf.release(0.2, name_of(SEALED))
    assert previous(shelf) == (0.1, 0)
    both = np.r_[shelf.table["row_id"], SEALED["row_id"]], np.r_[shelf.table["x"], SEALED["x"]]
    everyone = type(SEALED)({"row_id": both[0], "x": both[1]})
    found = [previous(shelf, previous=scored(everyone, shift)) for shift in (0.1, 0.2, 0.3)]
    assert found == [(0.1, 0), (0.2, 1), (0.3, None)]


def test_a_file_that_was_read_before_keeps_its_digest(tmp_path):
    scored(rows(), 0.1).to_csv(path := tmp_path / "old.csv", index=False)
    pinned = (shelf := Shelf(tmp_path, **ANCHORED)).lock(previous=path)
    shelf.state.pins[shelf.name].first_previous = replace(pinned.previous, scores="as then", release=0)
    assert shelf.baseline(previous=path).previous == replace(pinned.previous, scores="as then")
    scored(rows(), 0.2).to_csv(path, index=False)
    assert previous(shelf, previous=path) == (0.2, None)


@pytest.mark.parametrize(
    ("theirs", "agree"),
    [
        ([0, 1, np.nan], True),
        ([9e-10, 1 + 9e-7, 0.5], True),
        ([1.1e-9, 1, 0.5], False),
        ([0, 1 + 1.1e-6, 0.5], False),
        ([0, 1], False),
    ],
)
def test_scores_agree_but_for_rounding_and_erased_rows(tmp_path, theirs, agree):
    store = Shelf(tmp_path).store()
    ours, theirs = (
        ScoresRef(store.evidence.add_column(np.array(each, float))) for each in ([0, 1, 0.5], theirs)
    )
    assert store.agree(ours, theirs) is agree and store.agree(ScoresRef("unread"), ScoresRef("unread"))


def test_the_anchor_cannot_creep(tmp_path):
    shelf = Shelf(tmp_path, **ANCHORED)
    assert shelf.shift(shelf.lock().anchor) == (0.1, None)
    shelf.release(0.2)
    assert shelf.shift(shelf.baseline().anchor) == (0.1, None)
    assert shelf.shift(shelf.baseline(anchor=scored(shelf.table, 0.4)).anchor) == (0.4, None)
    shelf.state.pins[shelf.name].anchor = None  # the plan has only now been given an anchor
    assert shelf.shift(shelf.baseline().anchor) == (0.1, None)


def test_an_anchor_of_its_own_stays_and_a_table_of_added_rows_does_not_replace_it(tmp_path):
    (shelf := Shelf(tmp_path, **ANCHORED)).lock(anchor=scored(rows(), 0.05))
    assert shelf.shift(shelf.baseline().anchor) == (0.05, None)
    with pytest.raises(CustodyError, match="lacks 24"):
        shelf.baseline(anchor=scored(BATCH, 0.05))
    shelf.add(BATCH)
    found = shelf.baseline(previous=scored(BATCH, 0.3), anchor=scored(BATCH, 0.3))
    assert (shelf.shift(found.previous), shelf.shift(found.anchor)) == ((0.1, None), (0.05, None))
    found = shelf.baseline(previous=scored(shelf.table, 0.3), anchor=scored(shelf.table, 0.4))
    assert (shelf.shift(found.previous), shelf.shift(found.anchor)) == ((0.3, None), (0.4, None))


def test_a_set_that_is_first_used_after_a_release_needs_the_anchors_scores(tmp_path):
    shelf = sealing(tmp_path, **ANCHORED)
    shelf.release(0.2)
    given = {"name": "release set", "release_set": SEALED, "previous": scored(SEALED, 0.25)}
    with pytest.raises(CustodyError, match="Pass `anchor`"):
        shelf.baseline(**given)
    assert previous(shelf, **given, anchor=scored(SEALED, 0.15)) == (0.25, None)
    assert previous(shelf, **given, anchor=scored(SEALED, 0.25)) == (0.25, 0)


def test_a_held_model_is_run_once_whatever_table_is_passed_and_again_when_an_input_changes(tmp_path, runs):
    first = (shelf := holding(tmp_path)).lock(X, previous=scored(rows(), 0.5)).previous
    assert (shelf.shift(first), first.model, first.inputs) == ((0.1, 0), "0.1", ("x",))
    assert first.conditions.libraries == ("numpy 2",)
    assert previous(shelf, X, previous=scored(shelf.table, 0.5)) == (0.1, None) and len(runs) == 1
    assert previous(shelf, X, test_set=shelf.table.assign(x=0.3)) == (0.4, 0) and len(runs) == 2
    store = shelf.last
    store.baseline(shelf.state, store.loaded(shelf.state, "locked set", X))
    assert len(runs) == 2


def test_the_first_model_is_the_ledgers_whatever_a_revision_says(tmp_path, runs):
    (shelf := holding(tmp_path)).lock(X)
    shelf.changes["model"] = ModelSpec(("z",), current=HeldModel("0.7", ("z",)))
    shelf.release(0.2), shelf.release(0.3, model="0.3", inputs=("w",))
    found = [shelf.store().model_of(shelf.state, release) for release in range(3)]
    assert found == [HeldModel("0.1", ("x",)), None, HeldModel("0.3", ("w",))]

    def read(for_candidate):
        return shelf.store().with_inputs(shelf.state, Needs(features=("own",)), for_candidate).features

    assert (read(False), read(True)) == (("own", "w"), ("own", "z", "w"))
    shelf.changes |= ANCHORED
    assert read(False) == ("own", "w", "x")
    shelf.changes |= BEST
    shelf.state.best = 0
    assert read(False) == ("own", "w", "x")


def test_a_held_model_that_fails_can_be_replaced_only_by_scores_that_are_passed(tmp_path, runs):
    shelf = holding(tmp_path, "broken")
    with pytest.raises(CustodyError, match=r"The current model cannot score.*as `previous`"):
        shelf.baseline(X, test_set=shelf.table)
    assert shelf.shift(shelf.lock(X).previous) == (0.1, None)
    batch = shelf.add(BATCH, X)
    with pytest.raises(CannotScore):
        shelf.store().scores_of(shelf.state, shelf.last.part(shelf.state, batch, X), 0, "previous")
    assert shelf.shift(compared(shelf, batch, needs=X, previous=scored(BATCH, 0.1)).previous) == (0.1, 0)


def test_a_held_anchor_is_run_on_a_set_that_is_first_used_after_a_release(tmp_path, runs):
    (shelf := holding(tmp_path, release_test_set=SetSpec(name_of(SEALED), 5), **ANCHORED)).lock(X)
    shelf.release(0.2, model="0.2", inputs=("x",))
    found = shelf.baseline(X, "release set", release_set=SEALED)
    assert (shelf.shift(found.previous), shelf.shift(found.anchor)) == ((0.2, 1), (0.1, 0))


def test_after_a_release_of_scores_a_look_has_the_latest_that_the_ledger_knows(tmp_path, runs):
    (shelf := holding(tmp_path)).lock(X)
    shelf.release(0.2)
    shelf.release(0.3, shelf.add(BATCH))
    assert previous(shelf, X) == (0.2, None)
    assert previous(shelf, X, previous=scored(shelf.table, 0.3)) == (0.3, None)


def test_a_held_model_keeps_the_order_of_outputs_and_the_known_answers_of_its_first_run(tmp_path, runs):
    shelf = holding(tmp_path, outputs=("stated",))
    (beside := tmp_path / names.CURRENT_ANSWERS).write_bytes(answers(scores=(0.9, 0.1)).packed())
    with pytest.raises(CustodyError, match="known answers"):
        shelf.baseline(X, test_set=shelf.table)
    beside.write_bytes(answers((0.1, 0.8), (0.2, 0.9)).packed())
    conditions = shelf.lock(X).previous.conditions
    assert (conditions.outputs, conditions.known_rows) == (("stated",), 2)
    beside.write_bytes(b"no longer read")
    shelf.changes["model"], batch = ModelSpec(("x",), outputs=("revised",)), shelf.add(BATCH, X)
    assert compared(shelf, batch, needs=X).previous.conditions == conditions
    for earlier, outputs in ((None, ()), (Conditions(outputs=("own",)), ("own",))):
        shelf.release(0.2, model="0.2", inputs=("x",), conditions=earlier)
        found = compared(shelf, batch, needs=X).previous.conditions
        assert (found.outputs, found.known_rows) == (outputs, 0)


def test_only_a_new_model_must_show_the_order_of_its_outputs(tmp_path, runs, monkeypatch):
    asked = []
    monkeypatch.setattr(scores, "require_order_of_outputs", lambda *given: asked.append(given))
    (shelf := holding(tmp_path)).lock(X)
    compared(shelf, shelf.add(BATCH, X), needs=X)
    assert (len(runs), len(asked)) == (2, 1)


def test_the_first_models_file_must_be_the_plans(tmp_path):
    (path := tmp_path / names.CURRENT_MODEL).write_text("model: small\nmessages: [{role: user, content: x}]")
    store, model = Shelf(tmp_path).store(), Model.of(path)
    store.evidence._behind = lambda digest: (tmp_path / digest).read_bytes()
    with pytest.raises(InputError, match="is not the model"):
        store.bytes_of(HeldModel("other", ()))
    assert store.bytes_of(HeldModel(model.digest, ())) == model
    path.unlink()
    assert store.bytes_of(HeldModel(model.digest, ())) == model


def test_a_model_gets_the_parts_one_after_another_in_an_order_of_their_own(tmp_path):
    needs = Needs(("mrn",), ("x", "mrn", "patient_id"))
    shelf = Shelf(tmp_path, rows(mrn="p", patient_id="q"), cluster_by="mrn", sites="patient_id")
    parts = [shelf.lock(needs).test_set]
    parts.append(
        shelf.store()
        .part(shelf.state, shelf.add(rows("b", mrn="r", patient_id="q", x=0.5), needs), needs)
        .ref
    )
    shelf.keep(*parts[1].digests())
    store = shelf.store(shelf.ledger())
    one, both = (store.patients(shelf.state, each, needs.features) for each in (parts[:1], parts))
    assert both.scores(Function(), 1).tolist() == [*np.arange(ROWS) / 100, *[0.5] * ROWS]
    assert both._patients.to_pylist() == ["p"] * ROWS + ["r"] * ROWS and both._personal == {"mrn"}
    assert (one._secret, both._ids) == (b"s" + shelf.name.encode(), ())
    assert store.patients(shelf.state, parts[:1], needs.features) is one
    assert store.patients(shelf.state, parts[:1], ("x",)) is not one
    assert store.patients(shelf.state, parts, needs.features) is not both
    assert store.patients(shelf.state, [parts[0], replace(parts[1], keys={})], ("x",))._patients is None
    assert len({shelf.store().patients(shelf.state, parts, ("x",))._secret for _ in range(2)}) == 2


def test_a_check_needs_the_scores_on_each_batch_and_a_look_leaves_out_one_that_lacks_them(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    batch, other = shelf.add(BATCH), shelf.add(rows("c"))
    shelf.note(other, 0, 0.1)
    assert compared(shelf, shelf.name, batch, other, checking=False).fingerprints == (shelf.name, other)
    for sources in ({}, {"previous": scored(shelf.table, 0.1)}):
        with pytest.raises(CustodyError, match=r"no scores of .* as `previous`"):
            compared(shelf, shelf.name, batch, **sources)
    found = compared(shelf, shelf.name, batch, other, previous=scored(BATCH, 0.11))
    assert [shelf.shift(part.previous) for part in found.parts] == [(0.1, None), (0.11, 0), (0.1, None)]
    assert not any(part.anchor or part.best for part in found.parts)


def test_a_look_reads_on_each_batch_the_release_that_it_has_on_the_locked_set(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    shelf.note(batch := shelf.add(BATCH), 0, 0.1)
    shelf.release(0.2, batch)
    for checking, shift in ((False, 0.1), (True, 0.2)):
        assert shelf.shift(compared(shelf, shelf.name, batch, checking=checking).added[0].previous) == (
            shift,
            None,
        )


def test_passed_scores_of_a_batch_give_way_to_the_ledgers_unless_they_are_new(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    first = shelf.note(batch := shelf.add(BATCH), 0, 0.1)
    assert compared(shelf, batch, previous=scored(BATCH, 0.1 + 1e-8)).previous == ScoresRef(first)
    assert shelf.shift(compared(shelf, batch, previous=scored(BATCH, 0.4)).previous) == (0.4, 0)
    shelf.release(0.2)
    assert compared(shelf, batch, previous=scored(BATCH, 0.1 + 1e-8)).previous == ScoresRef(first, release=1)


def test_a_table_that_is_known_as_another_release_is_not_taken_for_this_one(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    batch, everyone = (
        shelf.add(BATCH),
        type(BATCH)({n: np.r_[BATCH[n], shelf.table[n]] for n in ("row_id", "x")}),
    )
    shelf.release(0.2)
    assert shelf.shift(compared(shelf, batch, previous=scored(everyone, 0.2)).previous) == (0.2, 1)
    with pytest.raises(CustodyError, match="no scores of"):
        compared(shelf, batch, previous=scored(everyone, 0.1))


def test_the_anchor_on_a_batch_is_the_first_model(tmp_path):
    (shelf := Shelf(tmp_path, **ANCHORED)).lock()
    batch = shelf.add(BATCH)
    assert shelf.shift(compared(shelf, batch, previous=scored(BATCH, 0.1)).anchor) == (0.1, 0)
    shelf.release(0.2, batch)
    with pytest.raises(CustodyError, match="as `anchor`"):
        compared(shelf, batch)
    shelf.pin(found := compared(shelf, batch, anchor=scored(BATCH, 0.1)))
    assert compared(shelf, batch, anchor=scored(BATCH, 0.4)).anchor == found.anchor


def test_a_check_needs_the_best_release_and_in_a_look_the_previous_one_stands_in(tmp_path):
    (shelf := Shelf(tmp_path, **BEST)).lock()
    assert shelf.shift(compared(shelf).best) == (0.1, 0)
    shelf.release(0.2)
    shelf.note(batch := shelf.add(BATCH), 1, 0.2)
    shelf.state.best = 0
    assert shelf.shift(compared(shelf).best) == (0.1, 0)
    with pytest.raises(CustodyError, match="as `best`"):
        compared(shelf, shelf.name, batch)
    found = compared(shelf, shelf.name, batch, checking=False)
    assert [shelf.shift(part.best) for part in found.parts] == [(0.2, None)] * 2
    found = compared(shelf, shelf.name, batch, best=scored(BATCH, 0.1))
    assert [shelf.shift(part.best) for part in found.parts] == [(0.1, 0)] * 2
    shelf.release(0.3, batch)  # the check will be refused, since the locked set has a retired model
    shelf.state.first_model = HeldModel("gone", ())
    shelf.state.best = 2
    assert shelf.shift(compared(shelf).best) == (0.2, None)


def test_sets_of_the_same_inputs_are_not_taken_for_each_other(tmp_path):
    shelf = sealing(tmp_path)
    store = shelf.store(release_set=SEALED)
    refs = [store.loaded(shelf.state, name, X).ref for name in ("locked set", "release set")]
    first, second = (store.patients(shelf.state, [each], ()) for each in refs)
    assert first is not second and first is store.patients(shelf.state, refs[:1], ())


def test_a_release_keeps_its_own_outputs_though_the_first_model_was_never_held(tmp_path, runs):
    (shelf := Shelf(tmp_path, model=ModelSpec(("x",), outputs=("of a candidate",)))).lock(X)
    shelf.release(0.2, model="0.2", inputs=("x",))
    assert compared(shelf, shelf.add(BATCH, X), needs=X).previous.conditions.outputs == ()


def test_a_check_does_not_leave_out_a_set_that_comes_second(tmp_path):
    shelf = sealing(tmp_path)
    shelf.pin(shelf.baseline(name="release set", release_set=SEALED, previous=scored(SEALED, 0.15)))
    found = compared(shelf, shelf.name, name_of(SEALED))
    assert [shelf.shift(part.previous) for part in found.parts] == [(0.1, None), (0.15, None)]


@pytest.mark.parametrize(
    ("role", "shift", "pinned"), [("previous", 0.1, True), ("anchor", 0.05, True), ("previous", 0.3, False)]
)
def test_after_an_erasure_scores_that_are_passed_again_are_known_by_the_rows_that_are_left(
    tmp_path, role, shift, pinned
):
    (shelf := Shelf(tmp_path, **ANCHORED)).lock(anchor=scored(rows(), 0.05))
    before, pins, store = getattr(shelf.baseline(), role), shelf.state.pins[shelf.name], shelf.last
    left = store.kept(pins.version).only(np.arange(ROWS) > 0).packed(b"")
    version = replace(
        pins.version, table=store.evidence.add(left), erased=store.evidence.add_rows(np.arange(ROWS) == 0)
    )
    shelf.keep(version.table, version.erased)
    pins.version = version
    found = shelf.baseline(**{role: scored(shelf.table[:-1], shift)})
    assert (getattr(found, role).scores == before.scores) is pinned


def test_after_a_release_a_table_of_other_rows_is_refused_unless_rows_were_added(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    shelf.release(0.2)
    with pytest.raises(CustodyError, match="lacks 24"):
        shelf.baseline(previous=scored(BATCH, 0.2))


def test_the_first_models_table_is_known_as_the_anchor_once_rows_were_added(tmp_path):
    (shelf := Shelf(tmp_path, **ANCHORED)).lock()
    shelf.note(shelf.add(BATCH), 0, 0.1)
    both = pd.concat([scored(shelf.table, 0.4), scored(BATCH, 0.1)])
    assert shelf.shift(shelf.baseline(anchor=both).anchor) == (0.4, None)


def test_a_pinned_anchor_is_not_run_again_after_a_release(tmp_path, runs):
    (shelf := holding(tmp_path, **ANCHORED)).lock(X)
    shelf.release(0.2, model="0.2", inputs=("x",))
    runs.clear()
    assert shelf.shift(shelf.baseline(X).anchor)[0] == 0.1 and not runs


@pytest.mark.parametrize("stop", [FileChanged, Interrupted])
def test_a_run_that_is_stopped_is_not_taken_for_a_model_that_cannot_score(tmp_path, runs, monkeypatch, stop):
    shelf = holding(tmp_path)
    monkeypatch.setattr(scores.Patients, "vetted_scores", mock.Mock(side_effect=stop("Stopped.")))
    with pytest.raises(InputError, match="Stopped"):
        shelf.baseline(X, test_set=shelf.table, previous=scored(shelf.table, 0.5))


@pytest.mark.parametrize("role", ["previous", "anchor", "best"])
def test_a_mended_table_of_a_comparator_is_read_again(tmp_path, role):
    (shelf := Shelf(tmp_path)).lock()
    batch, path = shelf.add(BATCH), tmp_path / "scores.csv"
    scored(BATCH, 0.1)[1:].to_csv(path, index=False)
    loaded = (store := shelf.store(**{role: path})).part(shelf.state, batch, NOTHING)
    with pytest.raises(InputError, match="lacks 1"):
        store.scores_of(shelf.state, loaded, 0, role)
    scored(BATCH, 0.1).to_csv(path, index=False)
    store.forget_tables()
    assert shelf.shift(store.scores_of(shelf.state, loaded, 0, role)) == (0.1, 0)


def test_scores_that_the_ledger_knows_are_not_taken_for_the_anchor_because_they_are_passed_as_it(tmp_path):
    shelf = sealing(tmp_path, **ANCHORED)
    shelf.release(0.2), shelf.release(0.3)
    second = pd.concat([scored(shelf.table, 0.2), scored(SEALED, 0.25)])
    given = {"name": "release set", "release_set": SEALED, "previous": second, "anchor": second}
    assert previous(shelf, **given) == (0.25, 1)


def test_a_look_leaves_out_a_used_release_set_that_lacks_the_scores(tmp_path):
    shelf = sealing(tmp_path)
    shelf.pin(Inputs(shelf.loaded(name="release set", release_set=SEALED).ref))
    assert compared(shelf, shelf.name, name_of(SEALED), checking=False).fingerprints == (shelf.name,)


def test_the_stand_in_for_the_best_release_is_said_to_be_no_release(tmp_path):
    shelf = sealing(tmp_path, **BEST)
    shelf.pin(shelf.baseline(name="release set", release_set=SEALED, previous=scored(SEALED, 0.1)))
    shelf.release(0.2, name_of(SEALED))
    shelf.state.best = 1
    assert shelf.shift(compared(shelf, checking=False).best) == (0.1, None)


def test_scores_that_replace_a_failing_first_model_are_its_anchor_too(tmp_path, runs):
    shelf = holding(tmp_path, "broken", **ANCHORED)
    assert shelf.shift(shelf.lock(X).anchor)[0] == 0.1


def test_a_set_that_is_first_used_after_a_batch_takes_its_anchor(tmp_path):
    (shelf := sealing(tmp_path, **ANCHORED)).add(BATCH)
    given = {"release_set": SEALED, "previous": scored(SEALED, 0.1), "anchor": scored(SEALED, 0.05)}
    assert shelf.shift(shelf.baseline(name="release set", **given).anchor)[0] == 0.05


def test_an_anchor_of_other_rows_is_refused_while_none_is_pinned(tmp_path):
    (shelf := Shelf(tmp_path)).lock()
    shelf.changes |= ANCHORED
    shelf.add(BATCH)
    with pytest.raises(CustodyError, match="lacks 24"):
        shelf.baseline(anchor=scored(BATCH, 0.05))


def test_until_an_erasure_the_pinned_previous_scores_are_known_exactly(tmp_path):
    pinned = (shelf := Shelf(tmp_path)).lock().previous
    assert shelf.baseline(previous=scored(shelf.table, 0.1 + 1e-8)).previous.scores != pinned.scores
