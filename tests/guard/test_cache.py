"""A new process reads no table twice. The notes that spare it matching ids can only cost time."""

import shutil
import stat
import zipfile

import pytest

from medagentrx.audit.export import export
from medagentrx.errors import LedgerError
from medagentrx.guard import Guard
from medagentrx.store import cache, scores, sets
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.reader import Encoded
from tests.support import META, Site, better, cohort, run, worse

SUBGROUPS = {"subgroups": {"by": ["sex"], "metric": "auroc", "max_drop": 0.1}}
EVERYTHING = {"set", "scores", "ids"}


class Noted(Site):
    """A study after one look. Each `look` is by a new guard, and `read` says what that worked through."""

    def __init__(self, folder, read):
        super().__init__(folder, cohort(400), performance=SUBGROUPS)
        self.cache, self.read = self.folder / "ledger.jsonl.cache", read
        self.look()
        self.first = self.measured()

    def look(self, model=better, order=0, **options):
        self.read.clear()
        path = self.folder / "candidate.parquet"
        model(self.table).sample(frac=1, random_state=order).to_parquet(path, index=False)
        return self.guard(mode="exact", **options).submit(path, META)

    def measured(self):
        look = self.entries("look")[-1]
        return look["inputs"]["test_set"], look["inputs"]["previous"], look["observed"]

    def notes(self):
        return sorted(self.cache.iterdir())

    def replays(self):
        return run("ledger", "replay", self.ledger).code == 0


@pytest.fixture
def read(monkeypatch):
    found = set()

    def watch(owner, name, what):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: found.add(what) or real(*given, **named))

    monkeypatch.setattr(cache, "LEAST_ROWS", 100)
    watch(sets, "outcomes_of", "set")
    watch(scores, "read_scores", "scores")
    watch(Aligner, "_decoded_rows_in", "ids")
    return found


@pytest.fixture
def site(tmp_path, read):
    return Noted(tmp_path / "study", read)


def test_a_new_guard_measures_the_same_without_working_through_the_table(site):
    assert site.read == EVERYTHING
    site.look()
    assert (site.read, site.measured()) == (set(), site.first)
    assert not site.look(worse).allowed
    assert site.read == set()
    site.look(order=1)
    assert (site.read, site.measured()) == ({"ids"}, site.first)
    site.look(order=1)
    assert (site.read, site.measured()) == (set(), site.first)
    assert len(site.notes()) == 1
    assert site.replays()


def test_a_small_table_gets_no_note(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(better(site.table), META)
    assert not list(tmp_path.glob("*.cache"))


def test_only_the_owner_can_read_a_note_and_no_export_holds_one(site):
    assert {stat.S_IMODE(path.stat().st_mode) for path in site.notes()} == {0o600}
    assert stat.S_IMODE(site.cache.stat().st_mode) == 0o700
    export(site.ledger, site.folder / "bundle.zip")
    with zipfile.ZipFile(site.folder / "bundle.zip") as bundle:
        assert not [name for name in bundle.namelist() if "cache" in name]


def _flipped(data, place):
    changed = bytearray(data)
    changed[place] ^= 1
    return changed


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "its tag": lambda path: path.write_bytes(_flipped(path.read_bytes(), 0)),
    "its body": lambda path: path.write_bytes(_flipped(path.read_bytes(), 48)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_note_is_passed_over_and_made_again(site, damage):
    for path in site.notes():
        DAMAGE[damage](path)
    site.look()
    assert (site.read, site.measured()) == ({"ids"}, site.first)
    site.look()
    assert site.read == set()


def test_a_folder_that_cannot_be_written_costs_no_answer(site):
    shutil.rmtree(site.cache)
    site.cache.write_text("in the way")
    site.look()
    assert (site.read, site.measured()) == ({"ids"}, site.first)


def test_another_keys_notes_on_the_same_files_are_passed_over(tmp_path, read):
    ours, theirs = (Site(tmp_path / name, cohort(400)) for name in "ab")
    better(ours.table).to_parquet(candidate := tmp_path / "candidate.parquet")
    for each in (ours, theirs):
        each.guard(seed=1).submit(candidate, META)  # so that the noise keys are one
    shutil.copytree(
        theirs.folder / "ledger.jsonl.cache", ours.folder / "ledger.jsonl.cache", dirs_exist_ok=True
    )
    read.clear()
    ours.guard().submit(candidate, META)
    assert read == {"ids"}


@pytest.mark.parametrize(
    ("column", "value", "code"),
    [("y_true", None, "DATA-001"), ("sex", "X", "DATA-001"), ("y_score", 0.5, "DATA-006")],
)
def test_a_table_with_one_changed_cell_gives_no_answer(site, column, value, code):
    before, changed = site.previous.read_bytes(), site.table.copy()
    changed.loc[7, column] = 1 - changed.loc[7, column] if value is None else value
    changed.to_parquet(site.previous)
    for _ in range(2):
        assert site.look().failed_checks == (code,)
    assert len(site.entries("look")) == 1
    site.previous.write_bytes(before)
    site.look()
    assert (site.read, site.measured()) == (set(), site.first)


def test_the_same_bytes_in_another_encoding_are_another_table(tmp_path, read):
    site = Site(tmp_path, cohort(400).replace({"sex": {"F": "é"}}), performance=SUBGROUPS)
    site.table.to_csv(path := tmp_path / "previous.csv", index=False)
    assert site.guard(mode="exact", previous=path).submit(better(site.table), META).allowed
    guard = site.guard(mode="exact", previous=Encoded(path, "latin-1"))
    assert guard.submit(better(site.table), META).failed_checks == ("DATA-001",)


def test_a_revised_plan_needs_no_table(site):
    site.write_plan(performance=SUBGROUPS, looks=19, plan={"id": "TEST", "revision": 2})
    assert run("plan", "adopt", site.plan).code == 0
    site.previous.unlink()
    site.look(previous=None)
    assert (site.read, site.measured()) == (set(), site.first)


@pytest.mark.parametrize("piece", ["column", "scores", "outcomes"])
def test_changed_evidence_is_never_measured(site, piece):
    test_set, previous, _ = site.first
    digest = {"column": test_set["keys"]["sex"], "scores": previous["scores"], **test_set["version"]}[piece]
    path = site.folder / "ledger.jsonl.evidence" / digest
    path.write_bytes(_flipped(kept := path.read_bytes(), 14))
    with pytest.raises(LedgerError, match=digest[:12]):
        site.look()
    assert len(site.entries("reservation")) == 1 and not site.replays()
    path.write_bytes(kept)
    site.look()
    assert site.measured() == site.first and site.replays()


@pytest.mark.parametrize("change", ["edited", "rolled back", "removed"])
def test_a_changed_ledger_gives_no_answer_for_all_its_notes(site, change):
    early = site.ledger.read_bytes()
    site.look()
    if change == "removed":
        site.ledger.unlink()
    else:
        now = site.ledger.read_bytes()
        site.ledger.write_bytes(early if change == "rolled back" else now.replace(b'"M1"', b'"M2"', 1))
    with pytest.raises(LedgerError):
        site.look()


def test_a_new_ledger_takes_nothing_from_an_old_ones_notes(site):
    key = shutil.copy(site.folder / "ledger.jsonl.signing-key", site.folder / "key.pem")
    other = site.folder / "other.jsonl"
    site.look(ledger=other, signing_key=key)
    shutil.copytree(site.cache, site.folder / "other.jsonl.cache", dirs_exist_ok=True)
    site.look(ledger=other, signing_key=key)
    assert site.read == {"ids"}


def test_verification_and_replay_open_no_note(site, monkeypatch):
    site.look()
    monkeypatch.setattr(cache.RowOrders, "__init__", pytest.fail)
    assert run("ledger", "verify", site.ledger).code == 0
    assert site.replays()


def test_a_study_that_init_wrote_goes_on_through_a_release(tmp_path, read):
    table = cohort(3000).drop(columns=["risk", "blur"])
    table.to_parquet(tmp_path / "cohort.parquet")
    assert run("init", tmp_path / "cohort.parquet", "--out", tmp_path / "study").code == 0
    plan, candidate = tmp_path / "study" / "change-plan.yaml", tmp_path / "candidate.parquet"
    meta = tmp_path / "study" / "agent" / "model.yaml"
    better(cohort(3000)).to_parquet(candidate)
    for _ in range(2):
        read.clear()
        Guard(plan).submit(candidate, meta)
    assert read == set()
    assert run("check", plan, "--candidate", candidate, "--model-meta", meta).code == 0
    Guard(plan).submit(candidate, meta)
    assert run("ledger", "replay", plan.with_name("ledger.jsonl")).code == 0
