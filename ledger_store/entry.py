"""One line of the log: how it is written and how it is read."""

import base64
import hashlib
import hmac
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from ledger_store.errors import LedgerError, VerificationError

FORMAT = 2
"""That of new lines. Format 1 differs only in that no entry `replaces` evidence."""
NO_HASH = "0" * 64
MAX_LINE_BYTES = 32 << 20
DIGEST = re.compile(r"[0-9a-f]{64}")

_ENVELOPE = {"format": int, "seq": int, "kind": str, "recorded_at": str, "prev_hash": str, "evidence": list}
RESERVED = frozenset({*_ENVELOPE, "ledger", "public_key", "handover", "stamp", "salt"})
_SALT_OPENS, _STAMP_OPENS = b',"salt":"', b',"stamp":"'


def sha256(data: bytes) -> str:
    """The SHA-256 digest in hex, as entries and evidence are named."""
    return hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Entry:
    """A stored line, without its line end, and the JSON object that it holds."""

    line: bytes
    hash: str
    fields: Mapping[str, Any]

    @property
    def seq(self) -> int:
        """The entry's number, which is its place in the log."""
        return int(self.fields["seq"])

    @property
    def kind(self) -> str:
        """What sort of entry this is. The ledger's owner chooses the names."""
        return str(self.fields["kind"])

    @property
    def evidence(self) -> list[str]:
        """The digests of the evidence files that this entry relies on."""
        return list(self.fields["evidence"])

    @property
    def replaces(self) -> dict[str, str]:
        """The evidence that this entry destroys, and for each piece the one that stands in for it."""
        return dict(self.fields.get("replaces", {}))

    @property
    def stamped(self) -> tuple[bytes, bytes] | None:
        """The line up to its stamp, and that stamp. Raises `ValueError` if more than the salt follows."""
        if "stamp" not in self.fields:
            return None
        opening, _, rest = self.line.rpartition(_STAMP_OPENS)
        if not (found := re.fullmatch(rb'([A-Za-z0-9+/=]+)","salt":"[0-9a-f]{64}"}', rest)):
            raise ValueError("does not end its line")
        return opening, base64.b64decode(found[1])


def _salted(opening: bytes, secret: bytes) -> bytes:
    return opening + _SALT_OPENS + hmac.digest(secret, opening, "sha256").hex().encode() + b'"}'


def write_line(
    fields: Mapping[str, Any], secret: bytes, stamp: Callable[[bytes], bytes] | None = None
) -> bytes:
    """The line for `fields`. Its last member, `salt`, is an HMAC of all that comes before.

    The salt makes the line's hash useless for guessing its content. It also shows that a line which
    a crash left unsigned came from the holder of the key. `stamp` gives a third party's word for the rest.
    """
    opening = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()[:-1]
    if stamp:
        opening += _STAMP_OPENS + base64.b64encode(stamp(opening)) + b'"'
    line = _salted(opening, secret)
    if len(line) > MAX_LINE_BYTES:
        raise LedgerError(f"An entry of {len(line):,} bytes is over the limit of {MAX_LINE_BYTES:,}.")
    return line


def written_with(entry: Entry, secret: bytes) -> bool:
    """Whether the line's salt was made with `secret`, which only the ledger's writer holds."""
    return hmac.compare_digest(entry.line, _salted(entry.line.rpartition(_SALT_OPENS)[0], secret))


def forwarded(earlier: Mapping[str, str], replaces: Mapping[str, str]) -> dict[str, str]:
    """What stands in for each destroyed piece of evidence, after one more entry has replaced some."""
    return {old: replaces.get(new, new) for old, new in earlier.items()} | dict(replaces)


class Unreadable(VerificationError):
    """A line that is not JSON: damage or, at the very end, a write that a crash cut short."""


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def read_line(line: bytes, seq: int) -> Entry:
    """The entry in `line`, which stands at place `seq` of its log."""
    where = f"entry {seq} (line {seq + 1})"
    try:
        fields = _DECODER.decode(line.decode())
    except (ValueError, RecursionError):
        raise Unreadable(f"{where} is not a whole line of JSON", seq) from None
    if not isinstance(fields, dict):
        raise VerificationError(f"{where} is not a JSON object", seq)
    for name, kind in _ENVELOPE.items():
        if type(fields.get(name)) is not kind:
            raise VerificationError(f"{where} has no valid `{name}`", seq)
    if not 1 <= fields["format"] <= FORMAT:
        raise VerificationError(
            f"{where} has format {fields['format']}, and this release reads up to format {FORMAT}: "
            "a newer release wrote it, or it was edited",
            seq,
        )
    if type(replaces := fields.get("replaces", {})) is not dict or (replaces and fields["format"] == 1):
        raise VerificationError(f"{where} has no valid `replaces`", seq)
    named = (*fields["evidence"], *replaces, *replaces.values())
    if not all(isinstance(digest, str) and DIGEST.fullmatch(digest) for digest in named):
        raise VerificationError(f"{where} names evidence by something other than a SHA-256", seq)
    return Entry(line, sha256(line), fields)
