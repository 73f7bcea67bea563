"""Where the rows of a set or a batch come from: a table that is given, one beside the plan, or the store."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from medagentrx.criteria.protocol import Needs
from medagentrx.errors import CustodyError, InputError
from medagentrx.outcomes.tasks.binary import Binary
from medagentrx.outcomes.tasks.multiclass import Multiclass
from medagentrx.plan.model import HeldModel, ModelSpec, SetSpec
from medagentrx.protocol.evidence.pieces import pack_labels, salt_of
from medagentrx.protocol.evidence.references import Inputs, SetRef
from medagentrx.protocol.records import Addition
from medagentrx.store import names
from medagentrx.tables.schema import Schema
from tests.protocol.books import TODAY
from tests.store.shelf import NOTHING, ROWS, Shelf, name_of, rows, scored

X, HELD = Needs(features=("x",)), ModelSpec(("x",), current=HeldModel("0" * 64, ("x",)))
IN_ORDER = (np.arange(ROWS) / 100).tolist()


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


def with_release_set(folder, **more):
    return Shelf(folder, release_test_set=SetSpec(name_of(rows("r")), 5), **more)


@pytest.mark.parametrize("role", ["release_set", "secondary_holdout"])
def test_a_table_for_a_set_that_the_plan_lacks_is_refused(shelf, role):
    with pytest.raises(InputError, match="The plan has no"):
        shelf.store(**{role: rows()})


def test_no_model_may_see_the_custodians_files(tmp_path):
    shelf = Shelf(tmp_path, file_roots=("/images",))
    store = shelf.store(shelf.ledger(), previous="old.csv", test_set=rows(), scheduler="tcp://head")
    assert [*map(str, store.hidden)] == ["old.csv", str(tmp_path), "/images", "key"]
    assert store.ledger_path == shelf.store().ledger_path == tmp_path / names.LEDGER
    assert store.erased(shelf.state) is store._ledger.erased.return_value
    assert not shelf.store().erased(shelf.state).hashes


def test_a_set_is_read_once_and_then_comes_from_the_store_with_any_of_its_columns(shelf):
    first = shelf.lock().test_set
    assert first.labels == shelf.name and shelf.loaded().ref == first
    later = shelf.loaded(X)
    assert shelf.values(later.ref.features["x"]) == IN_ORDER
    assert later.aligner.ids.to_pylist() == sorted(shelf.table["row_id"])
    assert later.ref.features == shelf.loaded(X, test_set=shelf.table).ref.features
    assert shelf.store().aligner(shelf.state, shelf.name).ids == later.aligner.ids
    assert shelf.last.part(shelf.state, shelf.name, NOTHING).ref.other_features == {}
    assert [*shelf.last.part(shelf.state, shelf.name, NOTHING, True).ref.other_features] == ["x"]


def test_each_study_has_its_own_salt_and_takes_that_of_whoever_pinned_first(shelf):
    store = shelf.store(test_set=shelf.table)
    early = store.loaded(shelf.state, "locked set", X)
    assert store.loaded(shelf.state, "locked set", X) is early
    assert store.loaded(shelf.state, "locked set", NOTHING).ref.version == early.ref.version
    assert salt_of(store.evidence(early.ref.features["x"])) == salt_of(store.evidence(early.ref.version.ids))
    pinned = shelf.lock(X).test_set
    assert early.ref.version.ids != pinned.version.ids
    assert (later := store.loaded(shelf.state, "locked set", X)).ref == pinned
    assert store.loaded(shelf.state, "locked set", X) is later


def test_the_one_who_pinned_a_set_does_not_read_it_again(shelf):
    loaded = shelf.loaded(test_set=shelf.table)
    shelf.pin(Inputs(loaded.ref))
    assert shelf.last.loaded(shelf.state, "locked set", NOTHING) is loaded


def test_all_that_was_read_is_forgotten_when_records_change(shelf):
    loaded, store = shelf.loaded(test_set=shelf.table), shelf.last
    assert not store.follow(shelf.state)
    shelf.state.changes[7] = None
    assert store.loaded(shelf.state, "locked set", NOTHING).ref.version.ids != loaded.ref.version.ids
    assert store.evidence.in_memory(loaded.ref.version.ids) is None and not store.follow(shelf.state)
    shelf.state.changes[9] = None
    assert store.follow(shelf.state)


def test_a_table_that_is_given_again_shows_what_has_changed_in_it(shelf):
    pinned = shelf.lock(X).test_set
    assert shelf.loaded(X, test_set=shelf.table.assign(more=1)).ref == pinned
    assert (
        shelf.loaded(X, test_set=shelf.table.assign(y_true=1 - shelf.table["y_true"])).ref.labels
        != shelf.name
    )
    changed = shelf.loaded(X, test_set=shelf.table.assign(x=0.5)).ref
    assert (
        shelf.values(changed.features["x"]) == [0.5] * ROWS and changed.version.table != pinned.version.table
    )
    assert replace(changed.version, table=None) == replace(pinned.version, table=None)
    assert shelf.last.held(shelf.state, shelf.name, X, version=changed.version).ref == changed
    shelf.state.pins[shelf.name].changed_at = 5  # the store is now newer than any table
    assert shelf.loaded(X, test_set=shelf.table.assign(x=0.5)).ref == pinned
    assert shelf.loaded(X, test_set=rows("b")).ref.labels == name_of(rows("b"))


def test_a_newer_table_adds_its_columns_to_those_kept_and_replaces_a_damaged_one(shelf):
    kept = names.tables(shelf.folder / names.LEDGER) / shelf.lock().test_set.version.table
    newer, needs = shelf.table.drop(columns="x").assign(z=1), Needs(features=("z",))

    def columns():
        version = shelf.loaded(needs, test_set=newer).ref.version
        return sorted(shelf.last.table_of(shelf.state, shelf.name, version).columns)

    assert columns() == ["row_id", "x", "z"]
    kept.write_bytes(b"damaged")
    assert columns() == ["row_id", "z"]
    with pytest.raises(CustodyError, match="missing or damaged"):
        shelf.loaded(X)


def test_the_very_file_that_was_kept_is_not_read_again(shelf):
    shelf.table.to_csv(path := shelf.folder / "set.csv", index=False)
    pinned = shelf.lock(test_set=path).test_set
    with mock.patch("medagentrx.store.sets.outcomes_of", pytest.fail):
        assert shelf.loaded(test_set=path).ref == pinned
    rows("b").to_csv(path, index=False)
    assert shelf.loaded(test_set=path).ref.labels != shelf.name


def test_a_pinned_column_needs_no_kept_table(shelf):
    pinned = shelf.lock(X).test_set
    (names.tables(shelf.last.ledger_path) / pinned.version.table).unlink()
    assert shelf.loaded(X).ref == pinned


@pytest.mark.parametrize("rule", ["require_usable", "require_measurable"])
def test_the_task_may_refuse_a_set(shelf, rule):
    with (
        mock.patch.object(Binary, rule, side_effect=InputError("No.")),
        pytest.raises(CustodyError, match="No"),
    ):
        shelf.loaded(test_set=shelf.table)


def test_a_part_of_format_1_gets_a_version_and_needs_its_table_for_a_new_column(shelf):
    loaded = shelf.loaded(test_set=shelf.table)
    shelf.last.evidence.add(pack_labels(loaded.aligner.ids, np.arange(ROWS) % 2.0, loaded.task))
    shelf.pin(Inputs(SetRef(shelf.name)))
    version = shelf.loaded().ref.version
    assert (version.outcomes, version.table) == (loaded.ref.version.outcomes, None)
    with pytest.raises(CustodyError, match="Pass that table again"):
        shelf.loaded(X)
    again = shelf.loaded(test_set=shelf.table).ref.version
    assert again.table and replace(again, table=None) == version


@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_a_batch_of_format_1_is_read_from_the_table_that_was_kept_then(shelf, encoding):
    shelf.lock()
    name = name_of(batch := rows("b", y_true=1, town="Zoë"))
    (path := names.added(shelf.last.ledger_path) / name).parent.mkdir()
    batch.to_csv(path, index=False, encoding=encoding)
    shelf.state.enter(Addition(Inputs(SetRef(name)), True, TODAY, ROWS, 1, "", encoding=encoding))
    shelf.store().like(shelf.state, NOTHING, True)
    with mock.patch.object(Binary, "require_usable", pytest.fail):  # a batch need not be a whole test set
        loaded = shelf.last.part(shelf.state, name, NOTHING, True)
    assert shelf.values(loaded.ref.other_features["town"]) == ["Zoë"] * ROWS
    shelf.pin(Inputs(loaded.ref))
    path.write_bytes(b"no longer read")
    assert shelf.store().part(shelf.state, name, NOTHING).ref.version == loaded.ref.version


def test_a_set_is_looked_for_where_init_wrote_it_or_else_asked_for(tmp_path):
    shelf = with_release_set(tmp_path, secondary_holdout_sha256=name_of(rows("s")))
    previous = scored(shelf.table, 0.1)
    for name, said in (
        ("locked set", "`test_set`, or give `previous` a column `y_true`."),
        ("release set", "`release_set`."),
        ("secondary holdout", "`secondary_holdout`."),
    ):
        with pytest.raises(CustodyError) as caught:
            shelf.loaded(name=name, previous=previous)
        assert str(caught.value).endswith(said)
    shelf.table.to_parquet(tmp_path / names.LOCKED)
    rows("r").to_parquet(tmp_path / names.RELEASE)
    assert shelf.loaded().ref.labels == shelf.loaded(previous=previous).ref.labels == shelf.name
    assert shelf.loaded(name="release set").ref.labels == name_of(rows("r"))
    assert shelf.loaded(name="release set", release_set=rows("z")).ref.labels == name_of(rows("z"))


def test_when_the_previous_models_table_is_also_the_locked_set(shelf):
    def is_it(name="locked set", **sources):
        return shelf.store(**sources).is_previous(shelf.state, name)

    labelled, larger = (scored(each, 0.1, labels=True) for each in (shelf.table, rows("b")))
    assert is_it(previous=labelled) and is_it(previous=larger)
    assert not is_it("release set", previous=labelled) and not is_it(previous=labelled, test_set=shelf.table)
    assert not is_it(previous=scored(shelf.table, 0.1))
    shelf.table.to_parquet(locked := shelf.folder / names.LOCKED)
    assert is_it(previous=labelled) and not is_it(previous=larger) and not is_it()
    labelled.to_parquet(shelf.folder / names.PREVIOUS)
    assert is_it()
    shelf.changes["model"] = replace(HELD, current=None)
    assert is_it()
    shelf.changes["model"] = HELD
    assert not is_it() and is_it(previous=labelled)
    del shelf.changes["model"]
    locked.unlink()
    shelf.lock()
    assert is_it()
    (shelf.folder / names.PREVIOUS).unlink()
    assert not is_it() and is_it(previous=labelled)
    shelf.state.pins[shelf.name].changed_at = 5
    assert not is_it(previous=labelled)


def test_only_a_previous_table_leaves_columns_to_the_candidate_and_a_mended_one_is_read_again(shelf):
    scored(shelf.table, 0.1, labels=True).to_parquet(path := shelf.folder / "old.parquet")
    needs = Needs(("sex",), ("x", "age"))
    assert shelf.store(previous=path, test_set=shelf.table).lacking(shelf.state, "locked set", needs) == ()
    store = shelf.store(previous=path)
    assert store.lacking(shelf.state, "locked set", needs) == ("sex", "age")
    assert (
        store.lacking(shelf.state, "locked set", X) == store.lacking(shelf.state, "release set", needs) == ()
    )
    loaded = store.loaded(shelf.state, "locked set", X)
    scored(shelf.table, 0.1, labels=True).assign(sex="F").to_parquet(path)
    store.forget_tables()
    assert store.lacking(shelf.state, "locked set", needs) == ("age",)
    assert store.loaded(shelf.state, "locked set", X) is loaded


def test_the_previous_scores_name_the_classes_that_a_plan_does_not(shelf):
    def previous(*classes):
        shelf.table.assign(**{f"y_score_{each}": 0.5 for each in classes}).to_parquet(shelf.folder / "p")
        return shelf.folder / "p"

    shelf.changes |= {"outcome": Multiclass.of({}), "model": HELD}
    with pytest.raises(InputError, match="nothing names the task's classes"):
        shelf.store().task()
    store = shelf.store(previous=previous(*"abc"))
    with mock.patch.object(type(store._rules), "require_endpoints") as required:
        assert store.task().names == (*"abc",) and required.called
        previous(*"abd")
        store.forget_tables()
        assert store.task().names == (*"abd",)


def test_what_messages_call_a_part(shelf):
    shelf.lock()
    sealed, opened = (shelf.add(rows(each), name="q2", sealed=each == "b") for each in "bc")
    called = [
        shelf.last.label(shelf.state, each) for each in (shelf.name, sealed, opened, shelf.add(rows("d")), "")
    ]
    added = f"patients added on {TODAY}"
    assert called == ["locked set", f"{added} (q2)", added, added, "set of an earlier plan"]


@pytest.mark.parametrize("every", [False, True])
def test_a_batch_has_the_columns_and_types_of_the_set_that_is_checked(tmp_path, every):
    shelf, needs = with_release_set(tmp_path), Needs(("sex",), ("code",), every)
    shelf.lock(test_set=rows(code=1, sex="F"))
    sealed = rows("r", code="A", sex="F")
    shelf.pin(Inputs(shelf.loaded(needs, "release set", release_set=sealed).ref))
    batch = shelf.add(rows("b", code=7, sex="M", own=1))
    ref = shelf.store().part(shelf.state, batch, needs, True).ref
    assert (
        shelf.values(ref.features["code"]) == ["7"] * ROWS and shelf.values(ref.keys["sex"]) == ["M"] * ROWS
    )
    assert (ref.every_feature, [*ref.features]) == (every, ["code", "x", "sex"] if every else ["code"])
    assert [*ref.other_features] == ([] if every else ["x", "sex", "own"])
    shelf.keep(*ref.digests())
    shelf.changes["schema"] = Schema({"code": "number"})
    assert shelf.store().typed_like(ref).schema.types["code"] == "number"
    assert shelf.last.typed_like(None) is shelf.last.plan


def test_a_batch_is_like_the_locked_set_if_no_other_set_is_sealed(tmp_path):
    shelf = Shelf(tmp_path)
    shelf.lock(X)
    assert shelf.store().like(shelf.state, X).labels == shelf.name
    shelf.changes["release_test_set"] = SetSpec(shelf.add(rows("b")), 5)
    assert (
        shelf.store().like(shelf.state, X).labels == shelf.name
        and not shelf.last.like(shelf.state, NOTHING).other_features
    )


def test_an_erased_row_keeps_its_place_and_no_table_need_have_it(shelf):
    version, store = shelf.lock().test_set.version, shelf.last
    left = store.kept(version).only(np.arange(ROWS) > 0).packed(b"")
    version = replace(
        version, table=store.evidence.add(left), erased=store.evidence.add_rows(np.arange(ROWS) == 0)
    )
    loaded = store.held(shelf.state, shelf.name, X, version=version)
    assert np.isnan(first := shelf.values(loaded.ref.features["x"]))[0] and first[1:] == IN_ORDER[1:]
    assert store.present(version).tolist() == [False] + [True] * (ROWS - 1) and store.present(None) is None


def test_the_secondary_holdout_has_its_patients_and_shares_no_row(tmp_path):
    for other, shares in ((rows("s", mrn="p"), False), (rows(mrn="p", y_true=np.arange(ROWS) < 9), True)):
        shelf = Shelf(tmp_path, secondary_holdout_sha256=name_of(other), cluster_by="mrn")
        beside = shelf.loaded(test_set=shelf.table, secondary_holdout=other)
        if shares:
            with pytest.raises(CustodyError, match="shares 24 row ids"):
                shelf.last.secondary(shelf.state, beside, False)
        else:
            ref = shelf.last.secondary(shelf.state, beside, False, ("x",)).ref
            assert ([*ref.keys], [*ref.features], ref.labels) == (["mrn"], ["x"], name_of(other))


def test_a_new_table_is_kept_if_any_one_of_its_columns_has_changed(tmp_path):
    shelf, needs = Shelf(tmp_path, rows(age=60)), Needs(features=("x", "age"))
    pinned = shelf.lock(needs).test_set
    assert shelf.loaded(needs, test_set=shelf.table.assign(age=61)).ref.version.table != pinned.version.table


def test_a_batch_has_further_features_only_when_they_are_asked_for(shelf):
    shelf.lock()
    assert not shelf.store().part(shelf.state, shelf.add(rows("b")), NOTHING).ref.other_features


def test_a_batch_of_format_1_takes_the_types_of_the_set_that_is_checked(tmp_path):
    shelf, needs = Shelf(tmp_path, rows(code="A")), Needs(features=("code",))
    shelf.lock(needs)
    name = name_of(batch := rows("b", code=7))
    (path := names.added(shelf.last.ledger_path) / name).parent.mkdir()
    batch.to_csv(path, index=False)
    shelf.state.enter(Addition(Inputs(SetRef(name)), True, TODAY, ROWS, 1, ""))
    assert shelf.values(shelf.store().part(shelf.state, name, needs).ref.features["code"]) == ["7"] * ROWS


def test_a_batch_keeps_its_numbers_and_gives_a_column_that_the_locked_table_lacks(shelf):
    table = scored(shelf.table, 0.1, labels=True)
    shelf.lock(X, test_set=None, previous=table)
    batch, needs = shelf.add(rows("b", age=60)), Needs(features=("x", "age"))
    ref = shelf.store(previous=table).part(shelf.state, batch, needs).ref
    assert {name: shelf.values(each) for name, each in ref.features.items()} == {
        "x": IN_ORDER,
        "age": [60] * ROWS,
    }


def test_further_features_are_salted_and_are_read_only_when_asked_for(shelf):
    version = shelf.lock().test_set.version
    assert not shelf.store().held(shelf.state, shelf.name, NOTHING).ref.other_features
    further = shelf.last.held(shelf.state, shelf.name, NOTHING, True).ref.other_features
    assert salt_of(shelf.last.evidence(further["x"])) == salt_of(shelf.last.evidence(version.ids)) != b""
