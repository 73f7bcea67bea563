"""A ledger's findings and failed checks as a SQLite database.

`docs/guides/auditor/findings.md` describes the schema.
"""

import json
import sqlite3
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ledger_store.head import Head
from ledger_store.reader import Reader
from medagentrx.criteria.label_free.verdict import Reason, ids_of, verdict_of
from medagentrx.criteria.measurement import Finding, Severity
from medagentrx.explanation.comparisons import Comparison
from medagentrx.explanation.figures import listed
from medagentrx.outcomes.task import Task
from medagentrx.plan.model_meta import UNNAMED, digest_name
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Approval, Preflight, Refusal, Report, Result
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import method_of

APPLICATION_ID = b"MARx"
"""In the file's header, so that a database of ours can be told from any other file."""

_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(APPLICATION_ID)};
PRAGMA user_version = 1;
PRAGMA temp_store = MEMORY;
CREATE TABLE source (ledger TEXT, entries INTEGER, last_hash TEXT, public_key TEXT);
CREATE TABLE submissions (
    entry INTEGER PRIMARY KEY, recorded_at TEXT NOT NULL, kind TEXT NOT NULL, caller TEXT,
    candidate TEXT NOT NULL, version TEXT NOT NULL, scores TEXT, test_set TEXT, verdict TEXT, outcome TEXT
);
CREATE TABLE findings (
    entry INTEGER NOT NULL REFERENCES submissions, recorded_at TEXT NOT NULL, kind TEXT NOT NULL, caller TEXT,
    candidate TEXT NOT NULL, version TEXT NOT NULL, validator TEXT NOT NULL, severity TEXT NOT NULL,
    severity_rank INTEGER NOT NULL, failed INTEGER NOT NULL, reported_by TEXT NOT NULL,
    summary TEXT NOT NULL, advice TEXT NOT NULL, figures TEXT NOT NULL
);
CREATE TEMP TABLE runs (entry INTEGER PRIMARY KEY, look INTEGER, model TEXT);
CREATE INDEX by_validator ON findings (validator, severity_rank);
CREATE INDEX by_entry ON findings (entry);
CREATE INDEX by_version ON submissions (version);
CREATE VIEW flags AS
    SELECT coalesce(scored.candidate, findings.candidate) AS candidate, findings.version,
        findings.rowid AS finding, entry, validator, severity, severity_rank, failed, reported_by
    FROM findings JOIN submissions USING (entry)
    LEFT JOIN (SELECT DISTINCT candidate, version FROM submissions WHERE scores IS NOT NULL) AS scored
        ON submissions.scores IS NULL AND scored.version = findings.version AND scored.version != '{UNNAMED}'
        AND submissions.candidate = submissions.version
    WHERE findings.kind != 'refusal';
"""

# Nothing stops a caller from giving one version to two models. Their findings must not be pooled.
# Scores on two sets cannot be compared, so there the name is believed, but never for two formal checks.
# Scores that the guard got from a model take that model's digest, as they do everywhere else.
# A model that gave no scores takes the name that it has where it gave some, or else one from its own digest.
_TELL_APART = f"""
CREATE TEMP TABLE named AS SELECT * FROM submissions JOIN runs USING (entry);
CREATE INDEX temp.by_model ON named (model, version);
CREATE INDEX temp.by_scores ON named (scores);
UPDATE submissions SET candidate = name_apart(
    version, coalesce((SELECT min(model) FROM named WHERE named.scores = submissions.scores), scores), entry
)
WHERE version = '{UNNAMED}' OR scores IS NOT NULL AND version IN (
    SELECT version FROM named GROUP BY version
        HAVING count(model) > 0 AND count(DISTINCT coalesce(model, scores)) > 1
    UNION
    SELECT version FROM submissions GROUP BY version, test_set HAVING count(DISTINCT scores) > 1
    UNION
    SELECT version FROM submissions WHERE kind = 'check' GROUP BY version HAVING count(DISTINCT scores) > 1
);
UPDATE submissions SET candidate = (
    SELECT coalesce(
        (
            SELECT other.candidate FROM named JOIN submissions AS other USING (entry)
            WHERE named.model = own.model AND named.version = own.version AND named.scores IS NOT NULL
            ORDER BY entry LIMIT 1
        ),
        name_apart(own.version, own.model, own.entry)
    ) FROM named AS own WHERE own.entry = submissions.entry
) WHERE entry IN (SELECT entry FROM named WHERE scores IS NULL AND model IS NOT NULL);
UPDATE findings SET candidate = (SELECT candidate FROM submissions WHERE entry = findings.entry);
"""

_RELEASE = """
UPDATE submissions SET verdict = 'ACCEPTED'
WHERE verdict = 'PENDING' AND entry IN (SELECT entry FROM runs WHERE look = ?)
"""

_CLOSE = (
    "DELETE FROM findings WHERE entry = ?",
    "UPDATE submissions SET verdict = NULL, outcome = NULL WHERE entry = ?",
)

_Judged = Refusal | Preflight | Result | Report


def name_apart(version: str, digest: str | None, entry: int) -> str:
    """The name of an entry's candidate, where its version does not say which model that is."""
    return digest_name(version, digest) if digest else f"{version}#{entry}"


def rank(severity: Severity) -> int:
    """A severity as a number that SQL can compare: 0 for INFO up to 3 for BLOCKER."""
    return list(Severity).index(severity)


def storable(value: Any) -> Any:
    """JSON can spell half a surrogate pair, which SQLite's UTF-8 cannot."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def _of_reasons(reasons: tuple[Reason, ...]) -> Iterator[Finding]:
    for check in ids_of(reasons):
        summary = " ".join(reason.message for reason in reasons if reason.check == check)
        yield Finding(Severity.BLOCKER, summary, validator=check)


def _of_measurements(result: Result, task: Task) -> Iterator[Finding]:
    failed = defaultdict(list)
    for each in result.observed.measurements:
        if each.binding and not each.passed:
            failed[each.check].append(each)
    if foretold := result.observed.foretold:  # so few rows prove little, and were not asked to
        for check in foretold.failed_checks:
            figures: dict[str, Any] = {"measurements": [each.to_json() for each in failed[check]]}
            summary = f"A formal check on {foretold.rows:,} rows was foretold to fail it."
            yield Finding(Severity.BLOCKER, summary, figures=figures, validator=check)
        return
    for check, parts in failed.items():
        parts.sort(key=lambda each: each.slack)
        against = defaultdict[str, dict[str, None]](dict)
        for row in (Comparison.of(each, task) for each in parts):
            against[row.other][row.name] = None
        names = [
            listed([*own], len(own)) + f", against {other}" * bool(other) for other, own in against.items()
        ]
        figures = {"slack": parts[0].slack, "measurements": [each.to_json() for each in parts]}
        summary = f"It did not pass: {'; '.join(names)}."
        yield Finding(Severity.BLOCKER, summary, figures=figures, validator=check)


def _findings(record: _Judged, task: Task) -> Iterator[tuple[Finding, bool]]:
    """Each finding, then each failed check that gave none, with whether it stopped the candidate."""
    if isinstance(record, Report):
        yield record.finding, record.outcome is not None
        return
    given: tuple[Finding, ...] = ()
    if isinstance(record, Refusal):
        failures = list(_of_reasons(record.failures))
    elif isinstance(record, Preflight):
        given, failures = record.screened.findings, list(_of_reasons(record.screened.failures))
    else:
        given, failures = (
            record.findings,
            [*_of_reasons(record.screened.failures), *_of_measurements(record, task)],
        )
    failed = {each.validator for each in failures}
    for finding in given:
        # A plan may name one validator twice. The copy that found nothing stopped nothing.
        worst = max(rank(each.severity) for each in given if each.validator == finding.validator)
        yield finding, finding.validator in failed and rank(finding.severity) == worst
    named = {each.validator for each in given}
    yield from ((each, True) for each in failures if each.validator not in named)


def _insert(database: sqlite3.Connection, table: str, *values: object) -> None:
    database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", [*map(storable, values)])


def _add(database: sqlite3.Connection, place: tuple[int, str, str], record: _Judged, task: Task) -> None:
    if isinstance(record, Report):
        caller, version, inputs, verdict, by = record.caller, record.model.version, None, None, "agent"
    else:
        caller, version, inputs, by = (
            record.request.caller,
            record.request.model.version,
            record.inputs,
            "guard",
        )
        verdict = record.verdict if isinstance(record, Result) else record.told.verdict
        if isinstance(record, Result) and (foretold := record.observed.foretold):
            verdict = verdict_of(foretold.failed_checks)
        look = record.look if isinstance(record, Result) else None
        _insert(database, "runs", place[0], look and str(look), record.request.model_sha256)
    candidate = inputs.candidate if inputs else None
    scores = candidate.scores if candidate and not candidate.unscored else None
    who = (*place, caller, version, version)
    _insert(database, "submissions", *who, scores, inputs and inputs.test_set.labels, verdict, record.outcome)
    for finding, failed in _findings(record, task):
        graded = finding.validator, finding.severity, rank(finding.severity), failed, by
        _insert(
            database, "findings", *who, *graded, finding.summary, finding.advice, json.dumps(finding.figures)
        )


class Database:
    """The database of one snapshot, in memory. There is none unless the chain runs to its signed head."""

    def __init__(
        self,
        reader: Reader,
        snapshot: tuple[Head, int],
        progress: Callable[[int, int], object],
        closed_in: Callable[[Reader, LedgerState], frozenset[int]],
    ) -> None:
        self.snapshot, self._lock = snapshot, threading.Lock()
        database = self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        head, state = snapshot[0], LedgerState()
        database.executescript(_SCHEMA)
        _insert(database, "source", head.ledger, head.length, head.last_hash, head.public_key)
        for entry in reader.entries(snapshot):
            if isinstance(record := state.apply(entry), _Judged):
                assert state.adoption is not None
                place = entry.seq, entry.fields["recorded_at"], entry.kind
                _add(database, place, record, plan_of(state.adoption, method_of(entry)).outcome)
            elif isinstance(record, Approval) and record.releases:
                database.execute(_RELEASE, [str(record.look)])
            progress(entry.seq + 1, head.length)
        self.closed = closed_in(reader, state)
        database.execute("PRAGMA secure_delete = ON")  # or a copy's free pages would still hold them
        for hiding in _CLOSE:
            database.executemany(hiding, ([entry] for entry in self.closed))
        database.create_function("name_apart", 3, name_apart)
        database.executescript(_TELL_APART)

    def copy(self, path: str | Path = ":memory:") -> sqlite3.Connection:
        """A copy at `path`, so that threads share nothing. The caller closes it."""
        copy = sqlite3.connect(path)
        try:
            with self._lock:
                self._database.backup(copy)  # every Python has this, and only some have `serialize`
        except BaseException:
            copy.close()
            raise
        return copy
