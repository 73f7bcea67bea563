"""Knowing an erased patient again, from a keyed hash of each id that they had."""

import hmac
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from medagentrx.errors import InputError
from medagentrx.plan.model import Plan
from medagentrx.stats.arrays import Bools
from medagentrx.tables.columns import Text
from medagentrx.tables.headers import numbers_patients
from medagentrx.tables.ids import loosely
from medagentrx.tables.table import Table, loose
from medagentrx.tables.types import read_as_text


def id_columns(table: Table, plan: Plan) -> dict[str, Text]:
    """Those of a table's columns that may name a patient, under the study's names. They can have gaps."""
    named = (name for name in table.columns if numbers_patients(name))
    found = {}
    for name in dict.fromkeys(("row_id", *plan.identifiers, *named)):
        if name in table and loose(name) not in map(loose, plan.strata):
            with suppress(InputError):
                found[name] = read_as_text(table, name, "code", strict=False)
    return found


@dataclass(frozen=True)
class Erased:
    """`hashes` are those in the ledger's erasures. `key` is its noise key, which no redacted bundle holds."""

    key: bytes = b""
    hashes: Collection[str] = ()

    def hashed(self, column: str, ids: Text) -> Iterator[str]:
        """Each id's hash, however it is written. A row's id is not a patient's, so the column counts."""
        opening = f"erased {loose(column)}\0"
        return (
            hmac.digest(self.key, f"{opening}{id}".encode(), "sha256").hex()
            for id in loosely(ids).to_pylist()
        )

    def among(self, column: str, ids: Text) -> Bools:
        """Which of these ids are erased."""
        return np.fromiter((each in self.hashes for each in self.hashed(column, ids)), np.bool_, len(ids))

    def rows_in(self, table: Table, plan: Plan) -> Bools:
        """The rows of a table that are an erased patient's."""
        found = np.zeros(table.rows, dtype=np.bool_)
        for name, ids in id_columns(table, plan).items() if self.hashes else ():
            found |= self.among(name, ids)
        return found
