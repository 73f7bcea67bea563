"""Replacing the ledger's signing key, or an approver. These acts have no route: they read private keys."""

import copy
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ledger_store.encryption import is_encrypted
from ledger_store.entry import DIGEST
from ledger_store.files import Files
from ledger_store.hardware import SCHEME
from ledger_store.head import public_hex, read_signing_key
from ledger_store.signer import Signer
from medagentrx.display import Displayed
from medagentrx.errors import InputError
from medagentrx.plan.editing import edited, renamed
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.model import Plan, person
from medagentrx.protocol import endings, recovery_key, revisions
from medagentrx.protocol.people import checked_name, checked_reason
from medagentrx.protocol.records import Adoption, KeyChange, Proposal
from medagentrx.protocol.state import LedgerState
from medagentrx.store import memory, new_keys
from medagentrx.store.clock import today
from medagentrx.store.ledger import PathLike
from medagentrx.store.new_keys import NewKey
from medagentrx.store.tidying import rewrite
from medagentrx.study.acts.base import Act
from medagentrx.study.acts.revisions import Revision, record_revision
from medagentrx.study.handling import Caller, Handler


@dataclass(frozen=True, kw_only=True)
class KeyChanged(Displayed):
    """The ledger has a new signing key."""

    public_key: str
    retired: str
    file: str
    """Where the new key lies, or is named."""
    messages: tuple[str, ...]
    """What is left to do."""
    entry: int
    receipt: str = field(compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class RotationRequest(Act[KeyChanged]):
    """Hand the ledger to a new signing key, on the word of the old one."""

    by: str
    reason: str
    new_key: PathLike | None = None
    token_key: str | None = None
    encrypt: bool = False

    def __post_init__(self) -> None:
        checked_name(self.by)
        checked_reason(self.reason, "why the key is replaced")

    def run(self, study: Handler, caller: Caller) -> KeyChanged:
        """The new key is on disk before the entry that names it."""
        ledger = study.ledger
        with ledger.held() as state:
            old = ledger.key_file
            is_own, held = old == Files(ledger.path).signing_key and not old.is_symlink(), b""
            with suppress(OSError):  # a process that has read its key can still rotate it
                held = old.read_bytes()
            # A rotation must not leave a key less protected than it was.
            if held.startswith(SCHEME.encode()) and not (self.token_key or self.new_key or self.encrypt):
                raise InputError(f"The key is in a token. Name the next with `--token-key {SCHEME}...`.")
            if not (is_own or self.new_key or self.token_key):
                raise InputError(
                    f"The key is kept in {old}, and not beside the ledger. Name the next one's file with "
                    "`--new-key`."
                )
        new, file = self._made(study, self.encrypt or (is_encrypted(held) and not self.token_key))
        with ledger.held() as state:
            ledger.mend()
            done = self._handed(study, state, new, file, None)
        left = f"Destroy {old}, unless another study still signs with it." * (not is_own)
        return replace(done, messages=tuple(filter(None, (left, *done.messages))))

    def _made(self, study: Handler, encrypt: bool) -> tuple[Signer, bytes | None]:
        """The new key, and its file if that goes beside the ledger. No lock is held, as someone may type."""
        ledger = study.ledger.path
        if self.new_key is None:
            made = NewKey.made(Files(ledger).signing_key, encrypt=encrypt, token=self.token_key)
            return made.signer, made.file
        path = Path(self.new_key).resolve()
        new_keys.require_private(path, study.sources.folder)
        if path.parent == ledger.parent and path.name.startswith(ledger.name):
            raise InputError(f"{path} is named as the ledger's own files are. Leave `--new-key` out.")
        if not path.exists():
            NewKey.made(path, encrypt=encrypt, token=self.token_key).write(path)
        elif self.token_key or (self.encrypt and not (path.is_file() and is_encrypted(path.read_bytes()))):
            new_keys.require_free(path)
        return read_signing_key(path), None

    def _handed(
        self, study: Handler, state: LedgerState, new: Signer, file: bytes | None, recovery: Signer | None
    ) -> KeyChanged:
        ledger, retired = study.ledger, state.keys.signing
        if public_hex(new) in study.in_force(state).approvals.approvers.values():
            raise InputError("That is an approver's key. The ledger needs one of its own.")
        change = KeyChange(checked_name(self.by), self.reason, today(state.time), recovery is not None)
        recorded = ledger.hand_over(change, new, file, recovery)
        path = Files(ledger.path).signing_key if self.new_key is None else Path(self.new_key).resolve()
        return KeyChanged(
            public_key=public_hex(new),
            retired=retired,
            file=str(path),
            messages=(*self._left_to_do(study, state, path),),
            entry=recorded.seq,
            receipt=recorded.receipt,
        )

    def _left_to_do(self, study: Handler, state: LedgerState, path: Path) -> Iterator[str]:
        if self.new_key is not None:
            yield f"From now on, pass `--signing-key {path}`, and start any server again with it."
        if memory.behind(state, study.ledger.path):
            yield (
                "The ledger lacks entries that this account has seen, so it takes no others yet. Run "
                "`medagentrx ledger recover`, which counts them as spent."
            )
        yield "Back up the study and the new key now. An older backup needs the key that was just retired."
        yield (
            "The first public key still verifies everything. If the old key may have been stolen, give each "
            "gate and auditor the new public key in its place, and export the certificate again."
        )


@dataclass(frozen=True, kw_only=True)
class KeyRecoveryRequest(RotationRequest):
    """The same on the word of the recovery key, once the signing key is lost."""

    recovery_key: PathLike

    def run(self, study: Handler, caller: Caller) -> KeyChanged:
        """It works on an old backup too, since a key is often lost together with the disk that it lay on."""
        ledger, recovery = study.ledger, new_keys.read_recovery_key(Path(self.recovery_key))
        with ledger.held(recovering=True, key_is_lost=True) as state:
            self._require_lost(study, state, recovery)
        new, file = self._made(study, self.encrypt)
        with ledger.held(recovering=True, key_is_lost=True) as state:
            self._require_lost(study, state, recovery)
            return self._handed(study, state, new, file, recovery)

    def _require_lost(self, study: Handler, state: LedgerState, recovery: Signer) -> None:
        recovery_key.require_recovery_key(state, public_hex(recovery))
        if (why := memory.behind(state, study.ledger.path)) and why.is_copy:
            raise InputError(f"{why}.")
        if study.ledger.can_sign:
            raise InputError(
                f"The signing key is not lost: {study.ledger.key_file} signs the ledger. `medagentrx key "
                "rotate` replaces it without the recovery key."
            )


@dataclass(frozen=True, kw_only=True)
class _PlanEdit(Act[Revision]):
    by: str
    reason: str
    end_checks: Collection[int] = ()

    def _revised(self, study: Handler, state: LedgerState, text: bytes, values: dict[str, Any]) -> Plan:
        """The plan with that text, holding those values under the next revision's number."""
        values["plan"]["revision"] = revisions.next_number(state)
        name = study.plan.document.name
        new = parse_plan(edited(parse_plan(text, name), values), name)
        # The file may hold a revision that waits in vain for someone who has left. The ledger keeps its text.
        waiting = state.proposal and state.proposal.revision.plan_digest
        if study.plan.digest not in (new.digest, study.in_force(state).digest, waiting):
            raise InputError(
                f"{name} has edits that are not in force, so nothing was changed. Put them in force with "
                "`medagentrx plan adopt`, or undo them."
            )
        # Even for a proposal: no open check can be finished while the file is not the plan in force.
        endings.require_named("This revision", endings.open_checks(state), self.end_checks)
        return new

    def _recorded(
        self, study: Handler, state: LedgerState, new: Plan, record: Adoption | Proposal
    ) -> Revision:
        """The file comes first, so that a command which is cut off can be run again."""
        path, old, messages = study.plan_file, study.in_force(state), list[str]()
        if isinstance(record, Proposal):
            rewrite(kept := path.with_stem(f"{path.stem}.revision-{old.revision}"), old.source)
            messages.append(
                f"{path.name} holds that revision. Until it is signed, the plan in force is {kept}."
            )
        rewrite(path, new.source)
        done = record_revision(study, state, record, self.end_checks)
        return replace(done, messages=(*messages, *done.messages))


@dataclass(frozen=True, kw_only=True)
class AddRecoveryKeyRequest(_PlanEdit):
    """Name a recovery key in the plan. Where that has approvers, the revision waits for their signatures."""

    key: PathLike
    """A public key in hex, or the file to write a new key to."""

    def run(self, study: Handler, caller: Caller) -> Revision:
        """All that can refuse comes before the key's file is written."""
        public, made = new_keys.recovery_key(self.key, study.sources.folder)
        with study.held() as state:
            old = study.in_force(state)
            if public in (*state.keys.signers, old.recovery_key):
                raise InputError("That key serves this study already. Name a new one.")
            new = self._revised(
                study, state, old.source, copy.deepcopy({**old.values, "recovery_key": public})
            )
            record = revisions.revise(state, new, self.by, self.reason)
            if made:
                made.write(Path(self.key))
            done = self._recorded(study, state, new, record)
        return replace(done, messages=(*done.messages, *[new_keys.keep_elsewhere(self.key)] * bool(made)))


@dataclass(frozen=True, kw_only=True)
class ReplaceApproverRequest(_PlanEdit):
    """Put a person in an approver's place, on the word of the recovery key."""

    recovery_key: PathLike
    leaves: str
    name: str
    public_key: str

    def run(self, study: Handler, caller: Caller) -> Revision:
        """Like any revision, it ends each check that waits."""
        recovery, name = new_keys.read_recovery_key(Path(self.recovery_key)), checked_name(self.name)
        if not DIGEST.fullmatch(public := self.public_key.strip().lower()):
            raise InputError(
                "Give the new approver's key as the 64 hex digits that `medagentrx key new` printed."
            )
        with study.held() as state:
            recovery_key.require_recovery_key(state, public_hex(recovery))
            old = study.in_force(state)
            approvers = {person(each): each for each in old.approvals.approvers}
            if (leaves := approvers.pop(person(self.leaves), None)) is None:
                named = ", ".join(old.approvals.approvers) or "it names none"
                raise InputError(f"{self.leaves} is not one of the plan's approvers: {named}.")
            if person(name) in approvers or public in map(str.lower, old.approvals.approvers.values()):
                raise InputError(f"{name}, or that key, is among the approvers already. Name a new one.")
            text = renamed(old, ("approvals", "approvers", leaves), name)
            values = copy.deepcopy(dict(parse_plan(text, study.plan.document.name).values))
            values["approvals"]["approvers"][name] = public
            new, by = self._revised(study, state, text, values), checked_name(self.by)
            signature = recovery.sign(recovery_key.statement(state, new, by, self.reason)).hex()
            record = recovery_key.replace_approver(state, new, by, self.reason, signature)
            return self._recorded(study, state, new, record)
