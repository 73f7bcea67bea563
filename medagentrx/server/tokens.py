"""Who may call a served guard. Only hashes are kept, in one file beside the ledger."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from ledger_store.files import Files, replace_durably
from ledger_store.lock import exclusive
from ledger_store.memory import state_folder
from medagentrx.errors import InputError, LedgerError
from medagentrx.protocol.codec import from_json, to_json
from medagentrx.study.acts.base import ASKERS, Role

DAYS, _MOST_DAYS = 90, 3660
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")


@dataclass(frozen=True)
class Grant:
    """What a token stands for. The ledger knows its holder by `name`, and counts the quota under it."""

    name: str
    role: Role
    quota: int | None
    created: str
    sha256: str
    revoked: str | None = None
    expires: str | None = None
    """None for a token that an earlier release made, which works until it is revoked."""

    @property
    def expired(self) -> bool:
        """Whether its time is over."""
        return self.expires is not None and self.expires <= _now()

    @property
    def works(self) -> bool:
        """Whether it is neither revoked nor expired."""
        return not (self.revoked or self.expired)


def holders(roles: Sequence[str]) -> str:
    """Those roles in a sentence, such as "supervisors, approvers and auditors"."""
    *others, last = (f"{role}s" for role in roles)
    return f"{', '.join(others)} and {last}" if others else last


def _digest(token: str) -> str:
    """A token has 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _now(days_on: int = 0) -> str:
    return (datetime.now(UTC) + timedelta(days_on)).isoformat(timespec="seconds")


def _revocation(grant: Grant) -> Path:
    """Kept outside the study, so that an old backup does not make the token valid again."""
    return state_folder() / "revoked" / _digest(grant.sha256)


class Tokens:
    """The file is read at each question, so a running server sees a new or revoked token at once."""

    def __init__(self, ledger: Path) -> None:
        if ledger.is_dir():
            raise InputError(f"{ledger} is a folder. Name the ledger's file.")
        self._files = Files(ledger.resolve())
        self.path = self._files.beside("tokens")

    def grants(self) -> tuple[Grant, ...]:
        """Every token ever made, revoked ones too. The file is read afresh each time."""
        try:
            listed = from_json(tuple[Grant, ...], json.loads(self.path.read_bytes()))
            return tuple(
                replace(each, revoked=path.read_text("ascii") or "earlier")
                if not each.revoked and os.access(path := _revocation(each), os.R_OK)
                else each
                for each in listed
            )
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise LedgerError(f"Cannot read {self.path} ({error.strerror}). Run as its owner.") from error
        except ValueError as error:
            raise LedgerError(
                f"{self.path} is damaged ({error}). Restore it, or delete it and create new tokens."
            ) from None

    def identify(self, token: str) -> Grant | None:
        """The grant of a token, or None if it is unknown, expired or revoked."""
        digest = _digest(token)
        return next((each for each in self.grants() if each.sha256 == digest and each.works), None)

    def create(
        self, role: Role, name: str | None = None, quota: int | None = None, days: int = DAYS
    ) -> tuple[str, Grant]:
        """A name whose token has ended can have a new one, which takes over its looks and request ids."""
        if name is not None and not _NAME.fullmatch(name):
            raise InputError(f"The name {name!r:.80} is unusable. Give up to 64 letters, digits and `_.@-`.")
        if quota is not None and (quota < 1 or role not in ASKERS):
            raise InputError("A quota is a number of looks, 1 or more, for an agent or a supervisor.")
        if not 1 <= days <= _MOST_DAYS:
            raise InputError(f"A token lasts from 1 to {_MOST_DAYS:,} days, not {days}.")
        token = f"mrx_{secrets.token_urlsafe(32)}"
        with self._changing() as grants:
            if any(each.name == name and each.works for each in grants):
                raise InputError(f"A token is named {name} already. Revoke it, or choose another name.")
            taken = {each.name for each in grants}
            name = name or next(free for n in count(1) if (free := f"{role}-{n}") not in taken)
            grants.append(Grant(name, role, quota, _now(), _digest(token), expires=_now(days)))
        return token, grants[-1]

    def revoke(self, name: str) -> None:
        """End the token of this name. Its record stays, with the time."""
        if not any(each.name == name and not each.revoked for each in self.grants()):
            raise InputError(f"{self.path} has no token in use named {name!r:.80}. See `token list`.")
        with self._changing() as grants:
            grants[:] = (replace(g, revoked=g.revoked or _now()) if g.name == name else g for g in grants)
        try:
            state_folder().mkdir(0o700, parents=True, exist_ok=True)
            for each in (each for each in grants if each.name == name):
                _revocation(each).parent.mkdir(exist_ok=True)
                replace_durably(_revocation(each), (each.revoked or "").encode())
        except OSError as error:
            raise LedgerError(
                f"{name} is revoked, but that could not be noted in {state_folder()} ({error.strerror}). "
                "If you restore an older backup, revoke it again."
            ) from error

    @contextmanager
    def _changing(self) -> Iterator[list[Grant]]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with exclusive(self._files.beside("tokens-lock")):
                grants = list(self.grants())
                yield grants
                replace_durably(self.path, json.dumps(to_json(grants), indent=1).encode() + b"\n")
        except OSError as error:
            raise LedgerError(f"Cannot write {self.path} ({error.strerror}). Run as its owner.") from error
