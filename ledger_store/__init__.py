"""An append-only, hash-chained log with a signed head and content-addressed evidence.

It knows nothing of models and imports no numpy, so verifying a ledger is light. `docs/reference/ledger.md`
gives the format. The names below are public; the submodules are not.
"""

from ledger_store.errors import LedgerError, VerificationError
from ledger_store.verification import Verified, verify

__all__ = ["LedgerError", "VerificationError", "Verified", "verify"]
