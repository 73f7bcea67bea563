"""Time stamps (RFC 3161): a third party's word for what an entry said, and when.

A stamp lies in the entry's own line and covers all of it, with the hash of the line before. So no kill can
part an entry from its stamp, and nothing up to that entry can be written anew under its old date.
"""

import json
import urllib.request
from datetime import datetime, timedelta
from http.client import HTTPException
from types import ModuleType

from ledger_store import LedgerError
from medagentrx.endpoint_spec import is_local
from medagentrx.errors import missing_extra
from medagentrx.plan.timestamps import Authority
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.records import Approval, Record, Reservation, Result, Run
from medagentrx.protocol.state import LedgerState

CLOCKS_DIFFER = timedelta(hours=1)
_SECONDS, _MOST_BYTES = 20, 1 << 16


def authority_for(state: LedgerState, record: Record) -> Authority | None:
    """The one that must stamp the next entry, if any must.

    That is each step of a formal check, whatever its verdict, or an outage would tell the verdict unrecorded.
    Nothing that takes a model out of service waits for an authority.
    """
    checks = isinstance(record, Run | Reservation | Result) and record.request.job == "check"
    if state.adoption and (checks or (isinstance(record, Approval) and record.releases)):
        return plan_of(state.adoption).timestamps
    return None


def _library() -> ModuleType:
    try:
        import rfc3161_client
    except ImportError:
        raise LedgerError(str(missing_extra("A plan with `timestamps`", "timestamps"))) from None
    return rfc3161_client


def attested(authority: Authority, line: bytes, stamp: bytes) -> datetime:
    """The time in the stamp of a line. Raises `ValueError` unless it is sound and agrees with the line's."""
    library = _library()
    try:
        reply = library.decode_timestamp_response(stamp)
        library.VerifierBuilder(roots=authority.certificates).build().verify_message(reply, line)
    except (ValueError, library.VerificationError) as error:
        raise ValueError(f"is not the authority's stamp of that entry ({error!s:.200})") from None
    time: datetime = reply.tst_info.gen_time
    written = datetime.fromisoformat(json.loads(line + b"}")["recorded_at"])
    if abs(time - written) > CLOCKS_DIFFER:
        raise ValueError(
            f"is dated {time:%Y-%m-%d %H:%M} UTC, and the entry {written:%Y-%m-%d %H:%M} UTC, so one of the "
            "two clocks is wrong"
        )
    return time


def stamp(authority: Authority, line: bytes) -> bytes:
    """Ask for a line's stamp. The authority is sent a hash, and nothing else."""
    library = _library()
    asked = library.TimestampRequestBuilder(line, library.HashAlgorithm.SHA256).build().as_bytes()
    request = urllib.request.Request(authority.url, asked, {"Content-Type": "application/timestamp-query"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local(authority.url) else None))
    try:
        with opener.open(request, timeout=_SECONDS) as reply:
            found = bytes(reply.read(_MOST_BYTES))
        attested(authority, line, found)
    except (OSError, HTTPException) as error:
        why = f"gave no stamp ({error})"
    except ValueError as error:
        why = f"gave a reply that {error}"
    else:
        return found
    raise LedgerError(
        f"The plan has each formal check and release stamped, and {authority.url} {why}. No answer was "
        "given. Mend that, and run the same command again, which spends nothing twice. A rollback needs no "
        "stamp."
    )
