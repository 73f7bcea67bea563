"""Whether any training record belongs to a patient, visit or site that the test set holds."""

import pyarrow as pa

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import Rows
from medagentrx.outcomes.trial import Training
from medagentrx.plan.methods import METHOD, Rule
from medagentrx.tables.dates import Ambiguous
from medagentrx.tables.files import FileSpec, is_file
from medagentrx.tables.ids import Ids, written_out
from medagentrx.tables.likeness import copies


def overlaps(columns: tuple[str, ...], training: Training, rows: Rows, method: int = METHOD) -> list[Reason]:
    """DATA-002 for each column with a shared value. Raises `InputError` for one that cannot be compared."""

    def in_any_notation(column: str) -> Reason | None:
        held, theirs = rows.remember(("ids", column), lambda: Ids(rows.keys[column])), training.keys[column]
        if found := _overlap(column, held, Ids(theirs), training):
            return found
        if not Rule.IDS_COMPARED_WRITTEN_OUT.applies(method):
            return None
        ours, others = (
            rows.remember(("written out", column), lambda: written_out(held.text)),
            written_out(theirs),
        )
        same = ours.equals(held.text) and others.equals(theirs)
        return None if same else _overlap(column, Ids(ours), Ids(others), training)

    return [reason for column in columns if (reason := in_any_notation(column))]


def _overlap(column: str, held: Ids, theirs: Ids, training: Training) -> Reason | None:
    cannot = f"Overlap on `{column}` cannot be checked:"
    try:
        count = int(theirs.among(held).sum())
    except Ambiguous:
        raise InputError(
            f"{cannot} day and month cannot be told apart. Write its dates as year-month-day, in "
            "the manifest and in the test set."
        ) from None
    if count:
        return Reason(
            "DATA-002",
            f"{count:,} of {training.size:,} training rows share a value of `{column}` with the test set. "
            "Retrain without them; the custodian can say which they are.",
        )
    # A failure and no error, because it tells of the test set's ids, and errors are free.
    if count := int(theirs.but_for_an_affix(held).sum()):
        return Reason(
            "DATA-002",
            f"{count:,} of {training.size:,} training rows have a value of `{column}` that is the test set's "
            "but for a prefix or a suffix. Retrain without them or, if they are other patients, give them "
            "other numbers.",
        )
    if not theirs.could_match(held):
        ours, others = (" and ".join(sorted(each.kinds)) for each in (held, theirs))
        raise InputError(
            f"{cannot} the manifest holds {others}, and the test set {ours}. Give the manifest the same kind "
            "of id as the test set."
        )
    if theirs.lost_digits(held) or held.lost_digits(theirs):
        raise InputError(
            f"{cannot} in the {'manifest' if theirs.lost_digits(held) else 'test set'} its long numbers have "
            "been rounded, as a float or a spreadsheet does. Export them from their source again, as text."
        )
    return None


def shared_files(spec: FileSpec, training: Training, rows: Rows) -> list[Reason]:
    """DATA-002 for each column in which a training file shows the same as one of the test set."""
    found = []
    for name in (name for name in spec.columns if name in rows.features):
        if name not in training.features:
            if spec.in_manifest:
                raise InputError(
                    f"The manifest has no column `{name}`. List the path of each training file there."
                )
            continue
        ours, theirs = (pa.array(each.features[name]).to_pylist() for each in (training, rows))
        if not all(cell is None or is_file(str(cell)) for cell in ours):
            raise InputError(
                f"The manifest's `{name}` names files that were not found. Give their paths from the "
                "manifest's own folder, and send it with `medagentrx` or its Python client."
            )
        if count := len({row for row, _ in copies(ours, theirs)}):
            why = (
                f"{count:,} of {training.size:,} training rows have a file in `{name}` that the test set has"
            )
            found.append(Reason("DATA-002", f"{why} too, perhaps under another name. Retrain without them."))
    return found
