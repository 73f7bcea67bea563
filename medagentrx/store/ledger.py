"""A ledger as the guard uses it: typed records, the state that they add up to, and the noise key."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ledger_store import LedgerError, VerificationError
from ledger_store.entry import Entry, read_line, sha256
from ledger_store.files import replace_durably, sync_folder
from ledger_store.memory import Memory, lines_of
from ledger_store.reader import Reader
from ledger_store.signer import Signer
from ledger_store.writer import Writer
from medagentrx.errors import InputError
from medagentrx.models.replies import SECRET, Replies
from medagentrx.plan.methods import is_newer
from medagentrx.plan.model import Plan
from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.evidence.erased import Erased
from medagentrx.protocol.evidence.pieces import Evidence
from medagentrx.protocol.holds import Declined
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import (
    Adoption,
    Approval,
    KeyChange,
    Record,
    Restoration,
    Result,
    evidence_of,
    tables_of,
)
from medagentrx.protocol.revisions import adopt
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.stored_format import body_of, kind_of, record_of
from medagentrx.protocol.tallies import Update
from medagentrx.store import memory, names, stamps, tidying, written
from medagentrx.store.checkpoints import StateCodec

PathLike = str | os.PathLike[str]

_log = logging.getLogger("medagentrx")


@dataclass(frozen=True)
class Recorded:
    """An entry that is on disk, and a signed receipt for it."""

    record: Record
    seq: int
    receipt: str
    release: Update | None = None
    """What its check has released by now. It comes with the entry, so no later read can lose a verdict."""
    adoptions: tuple[Adoption, ...] = ()
    """The plans so far, for the same reason."""
    declines: tuple[Declined, ...] = ()


def read_noise_key(reader: Reader, commitment: str | None) -> NoiseKey:
    """The key beside a ledger, which must be the one that its first entry commits to."""
    try:
        key = NoiseKey(bytes.fromhex(reader.small_file(f".{names.NOISE_KEY}", "the noise key").decode()))
    except ValueError:
        key = NoiseKey(b"")
    if key.commitment != commitment:
        raise VerificationError("the noise key is not the one that entry 0 commits to", 0)
    return key


def _path(value: PathLike, name: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"`{name}` must be a path, not {type(value).__name__}.")
    try:
        path = Path(value).resolve()  # so that two names for one ledger take one lock
        path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"`{name}` is not a usable path ({error!s:.80}). Choose another.") from error
    return path


class Ledger:
    """One study's ledger. `seed` derives the noise key of a new one, for tests and demos."""

    def __init__(self, path: PathLike, signing_key: PathLike | None = None, seed: int | None = None) -> None:
        self.path = _path(path, "ledger")
        if self.path.is_dir():
            raise LedgerError(
                f"{path} is a folder. Name the ledger's file, such as {Path(path, names.LEDGER)}."
            )
        if seed is not None and not hasattr(seed, "__index__"):
            raise InputError(f"`seed` is {seed!r:.40}. Give a whole number, or leave it out.")
        key = None if signing_key is None else _path(signing_key, "signing_key")
        self._writer = Writer(self.path, LedgerState, key, StateCodec())
        self._reader = Reader(self.path)
        self.private = (self.path.parent, *filter(None, [signing_key]))
        """What no model may see."""
        self._seed = seed
        self._memory: Memory | None = None
        self._noise_key: NoiseKey | None = None
        self.before_append: Callable[[Record], None] = lambda _: None
        """Sees each record under the lock, before any of it is written. It may raise to prevent that."""

    @property
    def public_key(self) -> str | None:
        """That of the key which signs now, as hex. None before the ledger has a key."""
        return self._writer.public_key

    @property
    def key_file(self) -> Path:
        """The file that the signing key is read from."""
        return self._writer.keyring.path

    @property
    def last_state(self) -> LedgerState:
        """As it was when the ledger was last held."""
        return self._writer.state

    @property
    def study(self) -> str:
        """The ledger's name. Only once it has been held."""
        return self._writer.state.study

    @property
    def can_sign(self) -> bool:
        """Whether its key has been read."""
        return self._writer.can_sign

    def sign(self, message: bytes) -> bytes:
        """The ledger's signature on a message. Only once it has been held, which reads its key."""
        return self._writer.sign(message)

    def secret(self, state: LedgerState) -> bytes:
        """Bytes that no agent knows: the noise key, once there is one."""
        return self.noise_key(state).secret if state.noise_commitment else secrets.token_bytes(32)

    def stored(self, digest: str) -> bytes:
        """A piece of evidence or, once an erasure has destroyed it, the one that stands in for it."""
        return self._reader.evidence(self._writer.state.replaced.get(digest, digest))

    def erased(self, state: LedgerState) -> Erased:
        """The means to know its erased patients again."""
        return Erased(self.noise_key(state).secret if state.noise_commitment else b"", state.refused)

    def exists(self) -> bool:
        """Whether it has been begun."""
        return self._writer.exists()

    @contextmanager
    def peek(self) -> Iterator[LedgerState]:
        """The state, without leaving a trace where there is no ledger yet."""
        if not self.exists():
            yield LedgerState()
            return
        with self._writer.hold() as state:
            self._require_newest(state)
            self.settle(state)
            yield state

    def settle(self, state: LedgerState) -> None:
        """Finish an erasure, or take it back if a kill came before its entry. Only inside `hold`."""
        if self.can_sign and tidying.marker(self.path).exists():
            self._writer.repair()  # the entry is signed before anything is destroyed on its word
            tidying.settle(self.path, state)

    def _require_newest(self, state: LedgerState) -> None:
        if why := memory.behind(state, self.path):
            raise VerificationError(f"{why}.", why.newest.seq)

    @contextmanager
    def hold(self, plan: Plan) -> Iterator[LedgerState]:
        """The state, with other writers kept out. A new ledger is opened under `plan`."""
        if not self.exists():
            self.check_keys(LedgerState(), plan)
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise LedgerError(f"Cannot make the folder of {self.path} ({error.strerror}).") from error
        with self._writer.hold() as state:
            self.check_keys(state, plan)
            if state.adoption is None:
                key = NoiseKey.new(self._seed)
                self._writer.start()
                replace_durably(self._writer.files.beside(names.NOISE_KEY), key.secret.hex().encode() + b"\n")
                self.record(adopt(state, plan, key.commitment))
            with self._remembering(state):
                yield state

    @contextmanager
    def held(self, *, recovering: bool = False, key_is_lost: bool = False) -> Iterator[LedgerState]:
        """As `hold`, for a ledger that must exist. Only while `recovering` may it be behind."""
        if not self.exists():
            raise LedgerError(f"There is no ledger at {self.path}. Name its .jsonl file.")
        with self._writer.hold(key_is_lost=key_is_lost) as state, self._remembering(state, recovering):
            yield state

    @contextmanager
    def _remembering(self, state: LedgerState, recovering: bool = False) -> Iterator[None]:
        if is_newer(state.highest_method):
            raise LedgerError(
                f"A newer release has written to {self.path}, and a ledger's method never falls. Upgrade."
            )
        remembered = memory.memory_of(state)
        with remembered.held():
            # Until its restoration is written, a ledger that is behind must stay so for the next process.
            if not recovering:
                self._require_newest(state)
                if state.study:
                    memory.remember(remembered, self.path, state.at)
                self._memory = remembered
            try:
                self.settle(state)
                yield
            finally:
                self._memory = None

    def refuse_twin(self, plan: Plan, usual: Path) -> None:
        """A plan that pins a key has one ledger. A mistyped path must not start a fresh budget."""
        if self.exists() or not (plan.ledger_signing_key_sha256 and usual.is_file()):
            return
        if self.public_key in Reader(usual).keys().signers:
            raise LedgerError(
                f"There is no ledger at {self.path}, and this plan has one: {usual}. Name that."
            )

    def check_keys(self, state: LedgerState, plan: Plan) -> None:
        """Raise unless the first key is the one that the plan pins, and any seed gives the noise key."""
        pinned, public_key = plan.ledger_signing_key_sha256, state.public_key or self.public_key
        if pinned and pinned != (public_key and sha256(bytes.fromhex(public_key))):
            raise LedgerError(
                f"The plan's `ledger_signing_key_sha256` pins another key than that of {self.path}. Name the "
                "ledger that the plan was approved for or, to start it, pass its key as `signing_key`."
            )
        if self._seed is not None and state.noise_commitment not in (
            None,
            NoiseKey.new(self._seed).commitment,
        ):
            raise InputError(f"{self.path} has a noise key, and `seed` gives another. Leave `seed` out.")

    def noise_key(self, state: LedgerState) -> NoiseKey:
        """Read once, and checked against the ledger's commitment."""
        if self._noise_key is None:
            try:
                self._noise_key = read_noise_key(self._reader, state.noise_commitment)
            except LedgerError as error:
                name = f"{self.path.name}.{names.NOISE_KEY}"
                raise LedgerError(f"{self.path}: {error}. Restore {name} from a backup.") from None
        return self._noise_key

    def append(self, record: Record, evidence: Evidence | None = None) -> tuple[int, str]:
        """Make `record` durable, with the evidence that it names. Only inside `hold`."""
        self.before_append(record)
        state = self._writer.state
        named = (state.replaced.get(digest, digest) for digest in evidence_of(record))
        blobs = {digest: evidence.in_memory(digest) if evidence else None for digest in named}
        kept = [self._keep_table(digest, evidence) for digest in tables_of(record)]
        authority = stamps.authority_for(state, record)
        entry = self._writer.append(
            kind_of(record),
            body_of(record),
            blobs,
            recovery_key=plan_of(record).recovery_key or "" if isinstance(record, Adoption) else None,
            stamp=partial(stamps.stamp, authority) if authority else None,
        )
        written.note(self.path)
        if any(kept):
            with suppress(OSError):  # the entry stands, and the next table tidies again
                tidying.remove_old_tables(self.path, state)
        remembered = memory.memory_of(self._writer.state) if isinstance(record, Restoration) else self._memory
        return self._noted(entry, record, remembered)

    def hand_over(
        self, change: KeyChange, new: Signer, file: bytes | None, recovery: Signer | None
    ) -> Recorded:
        """Record that `new` signs from now on. Its `file` is kept beside the ledger. Only inside `held`."""
        state, lines = self._writer.state, self._writer.unsigned.split(b"\n")[:-1]
        remembered, is_behind = memory.memory_of(state), bool(memory.behind(state, self.path))
        if self.can_sign and (replies := names.replies(self.path)).exists():
            # Or they would be paid for again, and a judge's verdicts could be drawn anew.
            Replies(replies, self.sign(SECRET)).share_with(new.sign(SECRET))
        if lines and not is_behind:
            # Nothing shows who wrote them, so they release nothing. As lost entries, what they spent counts.
            with suppress(VerificationError):
                last = state.at[0] + len(lines), sha256(lines[-1].removesuffix(b"\r"))
                memory.remember(remembered, self.path, last)
        change = replace(change, set_aside=len(lines))
        entry = self._writer.hand_over(kind_of(change), body_of(change), new, file, recovery)
        return self._recorded(change, *self._noted(entry, change, None if lines or is_behind else remembered))

    def _noted(self, entry: Entry, record: Record, remembered: Memory | None) -> tuple[int, str]:
        try:
            if remembered:
                memory.remember(remembered, self.path, (entry.seq, entry.hash), (entry, record))
        except (LedgerError, OSError) as error:  # the entry stands, so it is told. The next act stops.
            _log.warning("%s", error)
        return entry.seq, entry.hash

    def _keep_table(self, digest: str, evidence: Evidence | None) -> bool:
        """Write a new table, before the entry that names it. Returns whether it was new."""
        path, data = names.tables(self.path) / digest, evidence.in_memory(digest) if evidence else None
        if data is not None:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(path.parent.parent)
            replace_durably(path, data)
        return data is not None

    def record(self, record: Record, evidence: Evidence | None = None) -> Recorded:
        """As `append`, with a receipt."""
        seq, last_hash = self.append(record, evidence)
        return self._recorded(record, seq, last_hash)

    def recall(self, seq: int, line: bytes) -> Recorded:
        """An earlier entry, with a receipt for it."""
        entry = read_line(line, seq)
        return self._recorded(record_of(entry), seq, entry.hash)

    def reread(self, seq: int) -> Recorded:
        """The same, for an entry whose line is not at hand. Only inside `hold`."""
        return self.recall(seq, next(lines_of(self.path, seq)))

    def _recorded(self, record: Record, seq: int, last_hash: str) -> Recorded:
        look = record.look if isinstance(record, Result | Approval) else None
        state = self._writer.state
        release = next((each for each in state.updates if each.look == look), None)
        return Recorded(
            record, seq, self._writer.receipt(seq + 1, last_hash), release, state.adoptions, state.declines
        )

    def mend(self) -> None:
        """Record what a crash left, so that the state shows it. Only inside `hold`."""
        self._writer.repair()

    def repair(self) -> bool:
        """Mend what a crash left. Returns whether there was anything to mend."""
        with self.held():
            return self._writer.repair()
