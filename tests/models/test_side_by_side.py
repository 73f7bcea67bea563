"""Two batches in two sandboxes at once."""

import os

import psutil
import pytest

from medagentrx.models import Input, ModelFailure, Runner, made_up_rows
from medagentrx.outcomes.tasks.binary import BINARY
from tests.models.examples import program
from tests.models.sandboxes import all_end, needs_sandbox

pytestmark = needs_sandbox
FEW, MANY = (made_up_rows([Input("age")], rows) for rows in (2, 3))
COUNT = "rows=$(python3 -c \"import pyarrow.parquet as p; print(p.read_metadata('$1').num_rows)\")"
FINE = 'echo y_score > "$2"; yes 0.$rows | head -n $rows >> "$2"'


def both(folder, code, first, second):
    with Runner(program(folder, f"{COUNT}\n{code}\n{FINE}"), BINARY) as runner:
        return [each.tolist() for each in runner.both(first, second)]


def test_each_batch_gets_its_own_scores_and_finds_no_note_of_the_other(tmp_path):
    code = "touch /tmp/note$rows /dev/shm/note$rows; sleep 1\n"
    code += '[ "$(ls /tmp/note? /dev/shm/note? | wc -l)" = 2 ] || exit 1'
    assert both(tmp_path, code, MANY, FEW) == [[0.3] * 3, [0.2] * 2]


def test_a_failure_of_the_first_ends_the_second(tmp_path):
    sleep = ["sleep", f"9000.{os.getpid()}"]
    with pytest.raises(ModelFailure) as caught:
        both(tmp_path, f"[ $rows = 3 ] && sleep 1 && echo too many && exit 1\n{' '.join(sleep)}", MANY, FEW)
    assert (caught.value.kind, "too many" in caught.value.detail) == ("crash", True)
    assert all_end([each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == sleep])


def test_a_failure_of_the_second_is_raised_too(tmp_path):
    with pytest.raises(ModelFailure) as caught:
        both(tmp_path, "[ $rows = 2 ] && echo too few && exit 1", MANY, FEW)
    assert (caught.value.kind, "too few" in caught.value.detail) == ("crash", True)
