"""What a gate knows of retired keys. Whoever has stolen one can sign anything with it, even a handover.

A signature cannot show when it was made. So the gate remembers each handover that a study has told it of,
as a TUF client keeps the newest root, and from then on takes no word from the retired key.
"""

from contextlib import suppress
from itertools import pairwise

from ledger_store import LedgerError
from ledger_store.files import replace_durably
from ledger_store.handover import Keys
from ledger_store.memory import state_folder

_FOLDER = "retired-keys"


def successors(keys: Keys, trusted: str) -> dict[str, str]:
    """The key that followed each, from the `trusted` one on. What came before it does not matter."""
    signers = keys.signers[keys.signers.index(trusted) :]
    return dict(pairwise(signers))


def remembered(trusted: str) -> dict[str, str]:
    """The same, as this account has been told."""
    found = dict[str, str]()
    with suppress(OSError, LedgerError):  # it knows no more, or has nowhere to keep it
        while trusted not in found:
            found[trusted] = (state_folder() / _FOLDER / trusted).read_text(errors="replace").strip()
            trusted = found[trusted]
    return found


def remember(known: dict[str, str]) -> None:
    """As far as it can: a service's account may have no folder to write to."""
    with suppress(OSError, LedgerError):
        for retired, successor in known.items():
            if not (path := state_folder() / _FOLDER / retired).exists():
                state_folder().mkdir(0o700, parents=True, exist_ok=True)
                path.parent.mkdir(0o700, exist_ok=True)
                replace_durably(path, f"{successor}\n".encode())
