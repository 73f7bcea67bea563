"""What a forecast starts from. Nothing here writes, and no column of the release set is read."""

from dataclasses import replace
from pathlib import Path

from ledger_store.files import Files
from ledger_store.reader import reading
from medagentrx.books.accounts import Books
from medagentrx.books.admission import set_refusals
from medagentrx.criteria.protocol import Criterion
from medagentrx.criteria.suite import Rules, Suite
from medagentrx.criteria.trial import Trial
from medagentrx.custody import names
from medagentrx.custody.holdings import Holdings, Sources
from medagentrx.errors import InputError
from medagentrx.inputs.loader import Loader
from medagentrx.inputs.reader import read_table


def forecastable(rules: Rules) -> Suite:
    """The criteria of a formal check that need no more than scores for the set that it reads."""

    def scores_suffice(criterion: Criterion) -> bool:
        needs = criterion.needs
        return not (needs.manifest or needs.controls or needs.secondary_holdout or needs.all_features)

    plan = replace(rules.plan, forbid_overlap_on=(), training_inclusion=None)
    return Suite(plan, tuple(filter(scores_suffice, rules.check.criteria)), ())


def books_of(ledger: Path, *, required: bool) -> Books:
    books = Books()
    if required or Files(ledger).exist():
        with reading(ledger) as reader:
            for entry in reader.entries():
                books.apply(entry)
    return books


def locked_trial(rules: Rules, suite: Suite, sources: Sources, ledger: Path, books: Books) -> Trial:
    """The locked set and its comparators, with the previous model standing in for a candidate."""

    def stored(digest: str) -> bytes:
        with reading(ledger) as reader:
            return reader.evidence(digest)

    holdings = Holdings(rules, sources, stored)
    held = holdings.held("locked set", suite.needs)
    if why := tuple(set_refusals(books, held.ref, rules.plan.locked_test_set.sha256, "locked set")):
        raise InputError(" ".join(map(str, why)))
    inputs = holdings.baseline(books, held)
    trial = Loader(rules.plan).trial(holdings.evidence, replace(inputs, candidate=inputs.previous))
    if min(trial.cohort.whole.class_sizes) < 2:
        what = "events and two non-events" if trial.cohort.binary else "rows"
        raise InputError(f"A forecast needs at least two {what} in the locked set. Lock a larger one.")
    return trial


def release_rows(sources: Sources) -> int:
    """Counted, where `init` left one, in the table that has no labels."""
    written = (sources.folder / name for name in (names.RELEASE_FEATURES, names.RELEASE))
    given = sources.release_set
    source = next((path for path in written if path.exists()), None) if given is None else given
    if source is None:
        raise InputError(
            "The forecast needs the release set's size. Give it as `rows`, or its table as `release_set`."
        )
    return read_table(source, "release set").rows
