"""A small ledger to damage."""

from ledger_store.entry import sha256
from ledger_store.writer import Writer


class Kinds(list):
    def apply(self, entry):
        self.append(entry.kind)


def add(writer, note="", data=None):
    """Append one entry, and return its receipt."""
    with writer.hold():
        entry = writer.append("note", {"note": note}, {sha256(data): data} if data else {})
        return writer.receipt(writer.length, entry.hash)


def fill(path, notes="abcde", key=None):
    writer = Writer(path, Kinds, key)
    return [add(writer, note, f"evidence {note}".encode()) for note in notes]


def kinds(path):
    with Writer(path, Kinds).hold() as state:
        return state


def beside(path, suffix):
    return path.with_name(f"{path.name}.{suffix}")


def edit_lines(path, edit):
    path.write_bytes(b"".join(edit(path.read_bytes().splitlines(keepends=True))))


def edited(seq):
    return lambda lines: [*lines[:seq], lines[seq].replace(b'"note":"', b'"note":"!'), *lines[seq + 1 :]]
