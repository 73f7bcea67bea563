"""The replies of a served guard that are not an act's own. Server and clients share them."""

from dataclasses import dataclass
from typing import Literal

NOTICE = "X-Notice"
"""The header of a reply that leaves something out."""
FOR_AGENT = "X-For-Agent"
"""The header of a reply that an agent gets in place of the route's own."""


@dataclass(frozen=True)
class Problem:
    """Any reply but 200. `error` names the exception that the Python client raises.

    - 401, 403: no valid token; not this role. Judged before the body is read, except for exact mode.
    - 413: a body over `MEDAGENTRX_MAX_TABLE_BYTES` plus 64 KiB, all tables together, or a report over 64 KiB.
      A stated length is judged before any of the body is read.
    - 422: bad input, such as an unknown part, a query on a POST, or a table that unpacks past the limits.
    - 429: over `--rate`, or a tenth of it for reports. `Retry-After` gives the seconds. Requests without a
      valid token count by address.
    - 500: a fault on the server. Its log has the cause, and an agent always gets the same words. Only this
      may have spent a look, and the same `request_id` resumes it.
    """

    error: Literal["InputError", "LedgerError"]
    message: str


@dataclass(frozen=True)
class Health:
    """The reply that shows a server to be up. It says nothing of the study."""

    status: Literal["ok"]
