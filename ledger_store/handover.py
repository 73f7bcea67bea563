"""How a ledger passes from one key to the next, so that its first public key vouches for all of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ledger_store.entry import DIGEST, Entry
from ledger_store.errors import VerificationError
from ledger_store.head import public_hex
from ledger_store.signer import Signer


@dataclass(frozen=True)
class Handover:
    """From entry `seq` on, `signing_key` signs the ledger and `recovery_key` may replace it.

    It can be checked without its entry, so a certificate can carry it.
    """

    ledger: str
    seq: int
    prev_hash: str
    previous_key: str
    signing_key: str
    recovery_key: str | None
    signed_by: str
    """The previous key or, if that is lost, the recovery key."""
    signature: str = ""
    acceptance: str = ""
    """The new key's signature. Without it, anyone could hand a ledger of theirs to a key that others trust,
    and then take it back with a recovery key of their own."""

    @property
    def recovers(self) -> bool:
        """Whether the recovery key signed it."""
        return self.signed_by != self.previous_key

    def _message(self) -> bytes:
        keys = self.previous_key, self.signing_key, self.recovery_key or "", self.signed_by
        return "\n".join(
            ("ledger handover 1", self.ledger, str(self.seq), self.prev_hash, *keys, "")
        ).encode()

    def signed(self, by: Signer, new: Signer) -> "Handover":
        """With both signatures."""
        said = self._message()
        return replace(self, signature=by.sign(said).hex(), acceptance=new.sign(said).hex())

    @classmethod
    def checked(cls, data: Any) -> "Handover":
        """From its JSON. Raises `ValueError` unless both keys that it names have signed it."""
        try:
            found = cls(**data)
            named = found.prev_hash, found.previous_key, found.signing_key, found.signed_by
            named += () if found.recovery_key is None else (found.recovery_key,)  # type: ignore[assignment]
            if type(found.seq) is not int or not all(map(DIGEST.fullmatch, named)):
                raise TypeError
            for key, signature in ((found.signed_by, found.signature), (found.signing_key, found.acceptance)):
                verifier = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
                verifier.verify(bytes.fromhex(signature), found._message())
        except (TypeError, ValueError, InvalidSignature):
            raise ValueError("is damaged, or its signatures do not match it") from None
        return found


@dataclass(frozen=True)
class Keys:
    """A ledger's public keys, as its entries so far have named them."""

    first: str = ""
    handovers: tuple[Handover, ...] = ()

    @property
    def signing(self) -> str:
        """The one that signs now."""
        return self.handovers[-1].signing_key if self.handovers else self.first

    @property
    def recovery(self) -> str | None:
        """The one that may replace it."""
        return self.handovers[-1].recovery_key if self.handovers else None

    @property
    def changes(self) -> tuple[Handover, ...]:
        """The handovers that brought a new signing key."""
        return tuple(each for each in self.handovers if each.signing_key != each.previous_key)

    @property
    def signers(self) -> tuple[str, ...]:
        """Each key that has signed, oldest first."""
        return self.first, *(each.signing_key for each in self.changes)

    def retired_at(self, key: str) -> int | None:
        """The first entry that this key did not sign, if it has been retired."""
        return next((each.seq for each in self.changes if each.previous_key == key), None)

    def next(self, place: tuple[str, int, str], by: Signer, new: Signer, recovery: str | None) -> Handover:
        """The handover for the entry at `place`, which is a ledger's name, a `seq` and a `prev_hash`."""
        return Handover(*place, self.signing, public_hex(new), recovery, public_hex(by)).signed(by, new)

    def _faults(self, handover: Handover) -> Iterator[str]:
        last = self.handovers[-1] if self.handovers else None
        if handover.previous_key != self.signing or handover.signed_by not in (self.signing, self.recovery):
            yield "is signed by neither the signing key in force nor the recovery key"
        if last and (handover.ledger != last.ledger or handover.seq <= last.seq):
            yield "does not follow the one before it"
        if handover.signing_key in self.signers[: None if handover.recovers else -1]:
            yield "brings back a key that has signed before"
        if handover.recovers and handover.recovery_key != self.recovery:
            yield "replaces the recovery key, which only the signing key may do"
        if handover.recovery_key in (*self.signers, handover.signing_key):
            yield "names a signing key as the recovery key"

    def then(self, handover: Handover) -> "Keys":
        """After one more. Raises `ValueError` if it has no right to follow."""
        for fault in self._faults(handover):
            raise ValueError(fault)
        return Keys(self.first, (*self.handovers, handover))

    def after(self, entry: Entry, ledger: str) -> "Keys":
        """After the next entry of the ledger so named. Raises `VerificationError` for a bad handover."""
        keys = self if entry.seq else Keys(str(entry.fields.get("public_key", "")))
        if "handover" not in entry.fields:
            return keys
        try:
            found = Handover.checked(entry.fields["handover"])
            if (found.ledger, found.seq, found.prev_hash) != (ledger, entry.seq, entry.fields["prev_hash"]):
                raise ValueError("was signed for another place or another ledger")
            return keys.then(found)
        except ValueError as error:
            raise VerificationError(f"the handover of keys in entry {entry.seq} {error}", entry.seq) from None

    def to_json(self) -> list[dict[str, Any]]:
        """The handovers, as entries hold them."""
        return [*map(asdict, self.handovers)]

    @classmethod
    def from_json(cls, first: str, handovers: Iterable[Mapping[str, Any]]) -> "Keys":
        """Raises `ValueError` unless each follows from the one before, and the first from that key."""
        keys = cls(first)
        for each in handovers:
            keys = keys.then(Handover.checked(each))
        return keys
