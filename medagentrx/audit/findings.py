"""Who flagged which candidate. For the custodian, supervisor and auditor: it shows what agents must not."""

import csv
import io
import json
import os
import sqlite3
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, fields
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, Self

from ledger_store.reader import Reader, reading
from medagentrx.audit import closed
from medagentrx.audit.findings_database import APPLICATION_ID, Database, rank, storable
from medagentrx.criteria.label_free.verdict import TITLES
from medagentrx.criteria.measurement import Severity
from medagentrx.criteria.registry import ENTRY_POINT_GROUP, built_in
from medagentrx.errors import InputError
from medagentrx.plan.document import nearest
from medagentrx.protocol.state import LedgerState

__all__ = ["Correlation", "FindingRow", "Findings"]

_CRITIC = "llm_critic"


@dataclass(frozen=True)
class FindingRow:
    """A validator's finding, or a failed check, which counts as a BLOCKER under its id.

    A look, a formal check and a preflight give a row for each finding, even INFO, and for each failed check.
    A refusal gives one for each check that refused, and an agent's report gives one. A look's rows say what
    was true, whatever its noisy answer. Warnings have no row, nor has a look that a crash left unanswered.
    """

    entry: int
    recorded_at: str
    kind: str
    caller: str | None
    candidate: str
    """Its version or, where that does not name one model, `version@digest` or `version#entry`.

    A version that is given to different scores on one set, or in two formal checks, takes the digest of its
    model or, if the guard ran none, of its scores. A look at scores is then not joined to a check on another
    set, and a report, which has no scores, counts for all of them. `candidate-1`, which `init` writes, always
    takes the digest, and a report under it stands alone as `candidate-1#entry`.
    """
    version: str
    validator: str
    severity: Severity
    failed: bool
    reported_by: Literal["guard", "agent"]
    """Nothing has confirmed what an agent reports."""
    summary: str
    advice: str
    figures: Mapping[str, Any]


@dataclass(frozen=True)
class Correlation:
    """A candidate, and which of the validators asked about have flagged it."""

    candidate: str
    version: str
    validators: tuple[str, ...]
    agent_reported: tuple[str, ...]
    """Those of `validators` for which there is only the agent's word."""
    entries: tuple[int, ...]
    findings: tuple[FindingRow, ...]


_COLUMNS = tuple(each.name for each in fields(FindingRow))


class Findings:
    """The findings of a ledger or a bundle, as they stand at each call.

    The database is built in memory from the verified chain, and again whenever the ledger has moved. No
    file is trusted as a cache, since deleting a row from one would hide a finding without breaking a link.

    The findings of looks at patients whom a formal check may read are left out, with a warning, until `open`.
    """

    def __init__(
        self,
        ledger: str | os.PathLike[str],
        *,
        progress: Callable[[int, int], object] = lambda done, total: None,
        tell: Callable[[str], object] = lambda notice: warnings.warn(notice, stacklevel=4),
    ) -> None:
        if not isinstance(ledger, str | os.PathLike):
            raise InputError(f"`ledger` must be a path, not {type(ledger).__name__}.")
        self._ledger, self._progress, self._tell = Path(ledger).resolve(), progress, tell
        self._built: dict[frozenset[str], Database] = {}
        self._opened = closed.NONE

    def open(self, signing_key: str | os.PathLike[str] | None = None) -> Self:
        """Include the closed looks from now on, and record that in the ledger."""
        self._opened = closed.open_looks(self._ledger, signing_key)
        return self

    def seen_by(self, opened: frozenset[str], tell: Callable[[str], object]) -> Self:
        """For a server: the same databases, for one caller whose opening of those sets it has recorded."""
        theirs = copy(self)
        theirs._opened, theirs._tell = opened, tell
        return theirs

    def _closed(self, reader: Reader, state: LedgerState) -> frozenset[int]:
        return closed.closed_in(reader, state, self._opened)

    def _database(self) -> Database:
        with reading(self._ledger) as reader:
            built, now = self._built.get(self._opened), reader.snapshot()
            if built is None or built.snapshot != now:
                built = self._built[self._opened] = Database(reader, now, self._progress, self._closed)
        if built.closed:  # so that what is left out is never taken for a clean result
            self._tell(closed.notice(len(built.closed)))
        return built

    def rows(self, validators: Iterable[str] | None = None, severity: str = "info") -> list[FindingRow]:
        """In ledger order, those of `validators` (default: all) at `severity` or above."""
        with closing(self._database().copy()) as database:
            return list(_select(database, _names(database, validators), severity).values())

    def correlations(
        self,
        validators: Iterable[str] | None = None,
        severity: str = "blocker",
        mode: Literal["and", "or"] = "and",
        *,
        only: Callable[[FindingRow], bool] = lambda row: True,
    ) -> list[Correlation]:
        """The candidates that all (`and`) or any (`or`) of `validators` flag at `severity` or above.

        With no validators named, `and` gives those that two or more of the guard's own flag. A refusal is
        about the request and not the model, so it counts only if its check is named. A finding without
        scores, such as the critic's, counts for every candidate of its version, unless that is the default.
        A finding that `only` rejects is treated as if it had not been made.
        """
        if mode not in ("and", "or"):
            raise InputError(f'`mode` is {mode!r:.40}. Give "and" or "or".')
        flagged = defaultdict(list)
        with closing(self._database().copy()) as database:
            names = _names(database, validators)
            rows = _select(database, names, severity)
            query = "SELECT candidate, version, finding FROM flags"
            if names:
                query += " UNION ALL SELECT candidate, version, rowid FROM findings WHERE kind = 'refusal'"
            for *candidate, finding in database.execute(f"{query} ORDER BY finding, candidate"):
                if finding in rows and only(rows[finding]):
                    flagged[tuple(candidate)].append(rows[finding])
        found = (_correlation(candidate, version, own) for (candidate, version), own in flagged.items())
        if mode == "or":
            return list(found)
        if names:
            return [each for each in found if len(each.validators) == len(names)]
        return [each for each in found if len(each.validators) - len(each.agent_reported) > 1]

    def to_sqlite(self, path: str | os.PathLike[str]) -> None:
        """Write the database, for plain SQL. A reader that has the earlier file open keeps a whole one.

        Only its owner can read the file. It replaces an earlier export, and no other file.
        """
        database = self._database()
        with _draft_of(Path(path), lambda start: start[68:72] == APPLICATION_ID) as draft:
            database.copy(draft).close()

    def to_csv(self, path: str | os.PathLike[str], rows: Iterable[FindingRow] | None = None) -> None:
        """Write `rows` (default: all) for a spreadsheet.

        Text that starts with anything but a letter or a digit gets a leading `'`, so that a spreadsheet does
        not run `=cmd()`. The file is private and replaced as that of `to_sqlite` is.
        """
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_COLUMNS)
        header = text.getvalue().encode("utf-8-sig")  # without the mark, Excel guesses the encoding
        writer.writerows(map(_cell, vars(row).values()) for row in (self.rows() if rows is None else rows))
        with _draft_of(Path(path), lambda start: start.startswith(header)) as draft:
            draft.write_bytes(text.getvalue().encode("utf-8-sig"))


def _names(database: sqlite3.Connection, validators: Iterable[str] | None) -> set[str] | None:
    """A misspelt name would read as "nothing was flagged", so it is refused."""
    if validators is None:
        return None
    names = {storable(str(name)) for name in ([validators] if isinstance(validators, str) else validators)}
    if not names:
        raise InputError("`validators` is empty. Name at least one, or leave it out for all.")
    known = {name for (name,) in database.execute("SELECT DISTINCT validator FROM findings")}
    if complaint := misspelt(names, known):
        raise InputError(complaint)
    return names


def misspelt(names: Iterable[str], in_ledger: Iterable[str]) -> str | None:
    """What to say if one of the names is no validator or check id, installed here or `in_ledger`."""
    known = {*in_ledger, *TITLES, _CRITIC, *built_in(), *entry_points(group=ENTRY_POINT_GROUP).names}
    if not (unknown := sorted(set(names) - known)):
        return None
    hint = nearest(unknown[0], sorted(known))
    return f"{unknown[0]!r} is no validator or check id, here or in this ledger. {hint}"


def _select(database: sqlite3.Connection, names: set[str] | None, severity: str) -> dict[int, FindingRow]:
    if str(severity).upper() not in list(Severity):
        raise InputError(f"`severity` is {severity!r:.40}. Give one of: {', '.join(Severity).lower()}.")
    query = f"SELECT rowid, {', '.join(_COLUMNS)} FROM findings WHERE severity_rank >= ? ORDER BY rowid"
    found = {}
    for rowid, *values in database.execute(query, [rank(Severity(severity.upper()))]):
        row = dict(zip(_COLUMNS, values, strict=True))
        if names is None or row["validator"] in names:
            row["severity"], row["failed"] = Severity(row["severity"]), bool(row["failed"])
            row["figures"] = json.loads(row["figures"])
            found[rowid] = FindingRow(**row)
    return found


def _correlation(candidate: str, version: str, rows: Sequence[FindingRow]) -> Correlation:
    names = {row.validator for row in rows}
    unconfirmed = names - {row.validator for row in rows if row.reported_by == "guard"}
    entries = tuple(dict.fromkeys(row.entry for row in rows))
    return Correlation(
        candidate, version, tuple(sorted(names)), tuple(sorted(unconfirmed)), entries, (*rows,)
    )


def _cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, quoted or not. An apostrophe keeps it text."""
    if isinstance(value, Mapping):
        return json.dumps(value)
    if isinstance(value, str) and value and not value[0].isalnum():
        return f"'{value}"
    return value


@contextmanager
def _draft_of(path: Path, is_ours: Callable[[bytes], bool]) -> Iterator[Path]:
    """An owner-only file that then replaces `path`, if that is an export: a slip could name the ledger."""
    try:
        if path.is_symlink() or (path.exists() and not (path.is_file() and is_ours(_start_of(path)))):
            raise InputError(f"{path} exists, and is not an earlier export of findings. Choose another name.")
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".findings-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            yield draft
            draft.replace(path)
    except (OSError, sqlite3.OperationalError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"Cannot write {path} ({why}). Choose another place.") from None


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
