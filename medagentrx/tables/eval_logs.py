"""The logs of Inspect and of promptfoo, as tables of `row_id` and `y_pred`. Their own scores are not read."""

import copy
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from medagentrx.errors import InputError
from medagentrx.tables.table import Room, Table

NO_OUTPUT = "(no output)"
"""How a table says that the model truly gave nothing, where a blank could be a gap in a log."""
_JSON = re.compile(rb'\s*\{\s*"(version|evalId|results|status|eval)"\s*:')
_ZSTANDARD = 93
_UNFINISHED = ("max_tokens", "model_length", "length", "content_filter")


def is_log(data: bytes) -> bool:
    """Whether it opens as one of their JSON files does, or is Inspect's `.eval` archive."""
    if data.startswith(b"PK\x03\x04"):
        with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), _archive(data) as archive:
            return "_journal/start.json" in archive.namelist() or "header.json" in archive.namelist()
    return bool(_JSON.match(data))


def read_log(data: bytes, name: str) -> Table:
    """One row for each case. An output that was cut off or filtered is `NO_OUTPUT`."""
    try:
        log = {"samples": _samples(data, name)} if data.startswith(b"PK") else json.loads(data)
        rows = [*(map(_of_inspect, log["samples"]) if "samples" in log else _of_promptfoo(log, name))]
        ids, outputs = (pa.array([row[place] for row in rows], pa.large_string()) for place in (0, 1))
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError, OSError, zipfile.BadZipFile):
        raise InputError(
            f"{name} is not a whole log of Inspect's, with its samples, or of `promptfoo eval -o FILE.json`."
        ) from None
    if failed := outputs.null_count:
        raise InputError(
            f"{name} has {failed:,} cases that ended in an error and have no output. That may be the "
            "endpoint's fault, so it is not graded. Run those cases again."
        )
    if len(ids.unique()) < len(ids):
        raise InputError(
            f"{name} has several outputs for one case. Run one prompt and one model, for one epoch or repeat."
        )
    return Table(
        name, ["row_id", "y_pred"], len(ids), lambda at: pa.chunked_array([(ids, outputs)[at]]), data
    )


def _archive(data: bytes) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(data))


def _samples(data: bytes, name: str) -> Iterator[Any]:
    """No more is unpacked than a table may hold. Of two members with one name, the last stands."""
    room = Room(name)
    with _archive(data) as archive:
        for member in {each.filename: each for each in archive.infolist()}.values():
            if member.filename.startswith("samples/"):
                room.take(member.file_size)
                if member.compress_type != _ZSTANDARD:
                    yield json.loads(archive.read(member))
                    continue
                raw = copy.copy(member)  # `zipfile` cannot unpack it before Python 3.14, but Arrow can
                raw.compress_type, raw.file_size = zipfile.ZIP_STORED, member.compress_size
                del raw.CRC
                unpacked = pa.CompressedInputStream(pa.BufferReader(archive.read(raw)), "zstd")
                yield json.loads(unpacked.read(member.file_size))


def _of_inspect(sample: Any) -> tuple[str, str | None]:
    output = sample["output"]
    if sample.get("error") or output.get("error"):
        return str(sample["id"]), None
    choice = (output.get("choices") or [{}])[0]
    text = output.get("completion") or choice.get("message", {}).get("content", "")
    if isinstance(text, list):
        text = "\n".join(part["text"] for part in text if part["type"] == "text")
    if text.startswith("attachment://"):
        text = sample["attachments"][text.removeprefix("attachment://")]
    return str(sample["id"]), NO_OUTPUT if choice.get("stop_reason") in _UNFINISHED else text or NO_OUTPUT


def _of_promptfoo(log: Any, name: str) -> Iterator[tuple[str, str | None]]:
    for result in log["results"]["results"]:
        if "row_id" not in (variables := result.get("vars") or result["testCase"].get("vars", {})):
            raise InputError(f"{name} has a test with no `row_id` among its `vars`. Give each test its id.")
        response = result.get("response") or {}
        output = None if response.get("error") else response.get("output")
        if response.get("finishReason") in _UNFINISHED or response.get("isRefusal") or output == "":
            output = NO_OUTPUT
        yield str(variables["row_id"]), output if isinstance(output, str | None) else json.dumps(output)
