"""A folder's archive, unpacked in the sandbox's own scratch space."""

import io
import tarfile
import tempfile
from pathlib import Path


def unpacked(content: bytes) -> Path:
    """The guard has checked that the archive holds only plain files and folders, all inside it."""
    folder = Path(tempfile.mkdtemp(), "model")
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:", encoding="utf-8") as archive:
        for member in archive:
            path = folder / member.name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if source := archive.extractfile(member):
                path.write_bytes(source.read())
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
    return folder
