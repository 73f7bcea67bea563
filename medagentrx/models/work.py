"""Where a long run is done, and what it keeps in case it is cut off."""

import hmac
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from medagentrx.endpoint_spec import EndpointSpec
from medagentrx.models.canary import Reading
from medagentrx.models.replies import Replies
from medagentrx.models.worker.contract import Declared
from medagentrx.stats.arrays import Floats

_TAG_BYTES = 32


@dataclass(frozen=True)
class Scored:
    """The scores of each table in a chunk, and what the model showed of itself."""

    scores: list[Floats]
    declared: Declared
    unnamed_outputs: bool


class ChunkCache:
    """The chunks that a run has done. One that is torn, or was not made with `secret`, is passed over."""

    def __init__(self, folder: Path, secret: bytes) -> None:
        self._folder, self._secret, self._used = folder, secret, set[str]()

    def name(self, what: str) -> str:
        """`what` must tell the model and all that it is given."""
        name = f"chunk-{hmac.digest(self._secret, what.encode(), 'sha256').hex()}"
        self._used.add(name)
        return name

    def _tag(self, name: str, content: bytes) -> bytes:
        return hmac.digest(self._secret, name.encode() + content, "sha256")

    def get(self, name: str) -> Scored | None:
        """What was kept under that name."""
        with suppress(OSError):
            kept = (self._folder / name).read_bytes()
            if hmac.compare_digest(kept[:_TAG_BYTES], self._tag(name, kept[_TAG_BYTES:])):
                scores, declared, unnamed = json.loads(kept[_TAG_BYTES:])
                arrays = [np.array(each, object if isinstance(each[0], str) else float) for each in scores]
                return Scored(arrays, Declared(**declared), unnamed)
        return None

    def put(self, name: str, scored: Scored) -> Scored:
        """No sync and no error: a chunk that is lost only costs time."""
        said = [each.tolist() for each in scored.scores], vars(scored.declared), scored.unnamed_outputs
        content = json.dumps(said).encode()
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (self._folder / name).touch(0o600)
            (self._folder / name).write_bytes(self._tag(name, content) + content)
        return scored

    def clear(self) -> None:
        """Remove the chunks of this object's runs, once their scores are on record."""
        while self._used:
            with suppress(OSError):
                (self._folder / self._used.pop()).unlink()


@dataclass(frozen=True)
class Work:
    """By default, a run is done on this machine, and keeps nothing."""

    scheduler: str | None = None
    """The address of a Dask scheduler."""
    cache: ChunkCache | None = None
    endpoint: EndpointSpec | None = None
    replies: Replies | None = None
    reading: Reading | None = None
    """The canary, if this request has read it already."""
