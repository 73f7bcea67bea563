"""Writing a ledger into one zip file, which `reader.BundleReader` reads."""

import shutil
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ledger_store.errors import LedgerError
from ledger_store.files import owner_only
from ledger_store.reader import BUNDLE_LOG, Reader


def write_bundle(reader: Reader, out: Path, *, evidence: bool, extras: Mapping[str, bytes]) -> None:
    """Pack the log, its head, `extras` by name and, if asked, the evidence that entries name.

    Files go in because they are named here, never because they sit beside the ledger, so the
    signing key cannot get in.
    """
    try:
        file = open(out, "xb", opener=owner_only)  # noqa: SIM115 - closed below
    except OSError as error:
        raise LedgerError(f"Cannot create {out} ({error.strerror}). Choose another name.") from error
    try:
        with file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
            head, _ = snapshot = reader.snapshot()
            named, replaced = set[str](), reader.replaced()
            with bundle.open(BUNDLE_LOG, "w", force_zip64=True) as log:
                for entry in reader.entries(snapshot):
                    log.write(entry.line + b"\n")
                    named.update(replaced.get(digest, digest) for digest in entry.evidence)
            bundle.writestr(f"{BUNDLE_LOG}.head", head.to_bytes())
            for name, data in extras.items():
                bundle.writestr(name, data)
            for digest in sorted(named) if evidence else ():
                reader.check_evidence(digest)
                with (
                    reader.open(f".evidence/{digest}", f"evidence {digest}") as source,
                    bundle.open(f"{BUNDLE_LOG}.evidence/{digest}", "w", force_zip64=True) as member,
                ):
                    shutil.copyfileobj(source, member)
    except BaseException as error:
        out.unlink()
        if isinstance(error, OSError):
            raise LedgerError(f"Cannot write {out} ({error.strerror}). Free some space.") from error
        raise
