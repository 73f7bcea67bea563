"""What can be wrong with a ledger."""


class LedgerError(Exception):
    """The ledger cannot be used. The message gives the cause and the remedy."""


class VerificationError(LedgerError):
    """The ledger is there but is not what was signed. `seq` is the first entry in doubt, if one is."""

    def __init__(self, message: str, seq: int | None = None) -> None:
        super().__init__(message)
        self.seq = seq
