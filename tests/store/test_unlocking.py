"""What holds inside a request or a command, and no longer once it has ended."""

from pathlib import Path

from medagentrx.store import written
from medagentrx.store.unlocking import in_a_request, once_answered, unlocked, unlocking
from tests.store.test_ledger_files import NOTE, write


def test_work_is_done_once_outside_the_request_and_tidying_after_its_answer():
    steps = []

    @unlocking
    def request():
        steps.append(("attempt", in_a_request()))
        unlocked("key", lambda: steps.append(("work", in_a_request())))
        return once_answered(lambda: steps.append(("tidy", in_a_request())))

    assert request() is True and once_answered(steps.clear) is False
    assert steps == [("attempt", True), ("work", False), ("attempt", True), ("tidy", False)]


def test_a_command_knows_which_ledgers_it_has_written_to(tmp_path):
    with written.noting() as ledgers:
        write(path := tmp_path / "ledger.jsonl", NOTE)
    written.note(Path("later"))
    assert ledgers == {path}
