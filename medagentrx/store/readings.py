"""What a custodian's file was found to hold, so that a new process can take it from the ledger's evidence.

A note only ever says "these very bytes, under this plan, are what the ledger has pinned". The file is still
read and hashed, the evidence is still checked against its digests, and in any doubt the table is read anew.
"""

import json
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from medagentrx.errors import LedgerError
from medagentrx.plan.model import Plan
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.evidence.references import ScoresRef, SetRef
from medagentrx.protocol.state import LedgerState
from medagentrx.store.cache import Cache
from medagentrx.store.ledger import Ledger
from medagentrx.tables.alignment import Aligner
from medagentrx.tables.table import Table

LEAST_ROWS = 20_000
"""A smaller table is read in less time than a process takes to start, so it gets no note."""

Ref = TypeVar("Ref", SetRef, ScoresRef)


class Readings:
    """The notes on one plan's tables. Without a ledger there are none."""

    def __init__(self, plan: Plan, ledger: Ledger | None, evidence: Evidence) -> None:
        self._plan, self._evidence = plan, evidence
        self._cache = Cache(ledger) if ledger else None

    def of_set(
        self, state: LedgerState, table: Table, slot: str, asked: object, read: Callable[[], SetRef]
    ) -> SetRef:
        """What `read` gives. `asked` is all that it depends on, besides the plan and the table."""

        def is_pinned(ref: SetRef) -> bool:
            columns = state.pinned(ref.labels)
            pinned = ref.labels in state.pins and all(columns.get(key) == each for key, each in ref.pinned)
            return pinned and self._has(ref.digests())

        return self._noted(state, table, slot, asked, kind=SetRef, is_pinned=is_pinned, read=read)

    def of_scores(
        self, state: LedgerState, table: Table, role: str, on: SetRef, read: Callable[[], ScoresRef]
    ) -> ScoresRef:
        """What `read` gives for a comparator's scores on that set."""

        def is_pinned(ref: ScoresRef) -> bool:
            pins = state.pins.get(on.labels)
            known = pins and (
                ref.scores in pins.lineage or (pins.anchor and pins.anchor.scores == ref.scores)
            )
            return bool(known) and self._has([ref.scores])

        slot = f"{role} {on.labels}"
        return self._noted(state, table, slot, on.endpoints, kind=ScoresRef, is_pinned=is_pinned, read=read)

    def _noted(
        self,
        state: LedgerState,
        table: Table,
        slot: str,
        asked: object,
        *,
        kind: type[Ref],
        is_pinned: Callable[[Ref], bool],
        read: Callable[[], Ref],
    ) -> Ref:
        if self._cache is None or table.rows < LEAST_ROWS or table.sha256 is None:
            return read()
        stamp = self._plan.digest, table.sha256, table.encoding, asked
        if note := self._cache.get(state, slot, stamp):
            noted = from_json(kind, json.loads(bytes(note)))
            if is_pinned(noted):
                return noted
        ref = read()
        self._cache.put(slot, stamp, lambda: json.dumps(to_json(ref)).encode())
        return ref

    def _has(self, digests: Iterable[str]) -> bool:
        try:
            for digest in digests:
                self._evidence.keep(digest)
        except (LedgerError, OSError):
            return False
        return True

    def follow(self, state: LedgerState, aligner: Aligner, labels: str) -> None:
        """Give `aligner` the order of the last process's candidate, and note that of this one's first."""
        if self._cache is None:
            return
        slot, before = f"order {labels}", None
        if note := self._cache.get(state, slot, None):
            rows = int.from_bytes(note[:8], "little")
            places = np.frombuffer(note, "<u4", rows, 8).astype(np.intp)
            aligner.last_file = before = bytes(note[8 + 4 * rows :]), places

        def body() -> bytes | None:
            if (last := aligner.last_file) is None or last is before or len(last[1]) < LEAST_ROWS:
                return None
            return b"".join((len(last[1]).to_bytes(8, "little"), last[1].astype("<u4").data, last[0]))

        self._cache.put(slot, None, body)

    def save(self, state: LedgerState) -> None:
        """Write the notes on what has been read. Only while the ledger is held."""
        if self._cache:
            self._cache.save(state)
