"""Going on with an `init` that was cut off, without paying the endpoint twice."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger_store.files import replace_durably
from medagentrx.models.failures import Interrupted
from medagentrx.models.replies import remembered


@contextmanager
def replies_kept_in(path: Path) -> Iterator[None]:
    """If an outage or a person cuts the work off, the endpoint's replies wait there for the next try."""
    kept = dict[str, str]()
    with suppress(OSError, ValueError, TypeError):
        kept |= json.loads(path.read_bytes())
    try:
        with remembered(kept):
            yield
    except (Interrupted, KeyboardInterrupt) as error:
        if _saved(kept, path) and isinstance(error, Interrupted):
            error.args = (f"{error} The replies so far wait in {path}. If you give up, delete that file.",)
        raise
    path.unlink(missing_ok=True)


def _saved(replies: dict[str, str], path: Path) -> bool:
    """Not the empty ones: a server that is about to be mended may have refused those cases."""
    with suppress(OSError):
        if paid := {name: reply for name, reply in replies.items() if reply}:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_durably(path, json.dumps(paid).encode())
            return True
    return False
