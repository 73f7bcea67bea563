"""The parts of Inspect's and promptfoo's logs that are read, laid out as those tools write them."""

import io
import json
import struct
import zipfile

import pyarrow as pa
import pytest

from medagentrx import InputError
from medagentrx.tables.reader import Upload, read_table


def sample(id, text, stop="stop", **more):
    choice = {"message": {"content": [{"type": "text", "text": text}]}, "stop_reason": stop}
    return {"id": id, "epoch": 1, "output": {"choices": [choice]}, **more}


def inspect_json(*samples):
    return json.dumps({"version": 2, "samples": samples}).encode()


def inspect_eval(*samples):
    """Zstandard members, which `zipfile` cannot write: they are stored, and their headers then mended."""
    texts = [json.dumps(each).encode() for each in samples]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number, text in enumerate(texts):
            archive.writestr(f"samples/{number}_epoch_1.json", pa.compress(text, "zstd", asbytes=True))
        archive.writestr("header.json", "{}")
    data, at = bytearray(buffer.getvalue()), 0
    for text in texts:
        at = data.index(b"PK\x01\x02", at + 1)
        struct.pack_into("<H", data, at + 10, 93)
        struct.pack_into("<I", data, at + 24, len(text))
    return bytes(data)


def promptfoo(*results):
    return json.dumps({"evalId": "e", "results": {"version": 3, "results": results}}).encode()


def result(id, **response):
    return {"vars": {"row_id": id}, "response": response, "score": 1}


SAMPLES = sample("a", "yes"), sample(7, "no, bec", "max_tokens")


@pytest.mark.parametrize(
    "log",
    [
        inspect_json(*SAMPLES),
        inspect_eval(*SAMPLES),
        promptfoo(result("a", output="yes"), result(7, output="no, bec", finishReason="length")),
    ],
    ids=["json", "eval", "promptfoo"],
)
def test_a_log_is_a_table_of_outputs(log):
    table = read_table(Upload(log), "candidate")
    read = {name: table.column(name).to_pylist() for name in table.columns}
    assert read == {"row_id": ["a", "7"], "y_pred": ["yes", "(no output)"]}


@pytest.mark.parametrize(
    ("log", "why"),
    [
        (inspect_json(sample("a", "yes"), sample("a", "no")), "several outputs"),
        (inspect_json(sample("a", "", error={"message": "429"})), "ended in an error"),
        (promptfoo(result("a", error="429")), "ended in an error"),
        (promptfoo({"vars": {"q": "?"}}), "no `row_id`"),
        (inspect_json(*SAMPLES)[:-9], "not a whole log"),
    ],
    ids=range(5),
)
def test_a_log_that_cannot_be_graded_says_why(log, why):
    with pytest.raises(InputError, match=why):
        read_table(Upload(log), "candidate")
