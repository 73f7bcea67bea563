"""Files as inputs, seen from the guard, which never decodes one. See `docs/reference/files.md`."""

from medagentrx.models.files.describing import described, made_up
from medagentrx.models.files.finding import BadFile, FileChanged, members, require_unchanged
from medagentrx.models.files.pinning import pinned
from medagentrx.models.files.reading import Reading, require_readers
from medagentrx.models.worker.readers import same_grid

__all__ = [
    "BadFile",
    "FileChanged",
    "Reading",
    "described",
    "made_up",
    "members",
    "pinned",
    "require_readers",
    "require_unchanged",
    "same_grid",
]
