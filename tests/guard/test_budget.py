"""Promise 4: the budget holds across threads, processes, restarts and crashes."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest

from ledger_store import verify
from medagentrx import InputError, LedgerError, PlanError
from medagentrx.guard import Guard
from tests.support import META, Site, better, cohort, worse


def test_submissions_past_the_budget_are_refused_also_after_a_restart(tmp_path):
    site = Site(tmp_path)
    guard, candidate = site.guard(), better(site.table)
    answers = [guard.submit(candidate, META) for _ in range(20)]
    assert [(d.looks_used, d.looks_remaining, d.verdict) for d in answers] == [
        (n, 20 - n, None) for n in range(1, 21)
    ]
    for asked in (guard, guard, guard, site.guard(), site.guard()):
        refused = asked.submit(candidate, META)
        assert (refused.allowed, refused.verdict, refused.failed_checks) == (
            False,
            "OUTSIDE_PLAN",
            ("DATA-004",),
        )
        assert (refused.looks_used, refused.looks_remaining) == (20, 0)
    assert (len(site.entries("look")), len(site.entries("refusal"))) == (20, 5)


@pytest.mark.parametrize("modification", ["M2", "unlisted"])
def test_a_modification_that_is_not_automatic_is_refused_before_any_file_is_opened(tmp_path, modification):
    site = Site(tmp_path)
    guard = site.guard(previous=tmp_path / "absent.parquet")
    assert [each.id for each in guard.allowed_modifications()] == ["M1"]
    refused = guard.submit(tmp_path / "absent.csv", META | {"modification_id": modification})
    assert (refused.verdict, refused.failed_checks, refused.looks_remaining) == (
        "OUTSIDE_PLAN",
        ("PLAN-002",),
        20,
    )
    assert [entry["kind"] for entry in site.entries()] == ["open", "refusal"]


def _race(plan, candidate, start, answers):
    guard = Guard(plan)
    start.wait(120)
    answers.put(guard.submit(candidate, META).failed_checks)


def test_eight_processes_that_race_for_three_looks_get_three_answers(tmp_path):
    site = Site(tmp_path, looks=3)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support"])
    start, answers = context.Barrier(8), context.Queue()
    racers = [
        context.Process(target=_race, args=(site.plan, better(site.table), start, answers)) for _ in range(8)
    ]
    for racer in racers:
        racer.start()
    heard = sorted(answers.get(timeout=180) for _ in racers)
    for racer in racers:
        racer.join()
    assert heard == [()] * 3 + [("DATA-004",)] * 5
    assert [entry["look"] for entry in site.entries("look")] == [1, 2, 3]
    assert verify(site.ledger).entries == 2 + 3 * 2 + 5


def test_threads_on_one_guard_and_on_several_share_the_budget(tmp_path):
    site = Site(tmp_path, looks=5)
    guards, candidate = [site.guard(), site.guard()], better(site.table)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: guards[n % 2].submit(candidate, META), range(16)))
    assert sorted(d.looks_used for d in answers if not d.failed_checks) == [1, 2, 3, 4, 5]


def test_two_names_for_one_ledger_share_the_budget(tmp_path):
    site = Site(tmp_path, looks=1)
    site.guard().submit(better(site.table), META)
    (tmp_path / "alias.jsonl").symlink_to(site.ledger)
    assert (
        site.guard(ledger=tmp_path / "alias.jsonl").submit(better(site.table), META).verdict == "OUTSIDE_PLAN"
    )


def test_looks_that_are_reserved_for_checks_are_left_for_them(tmp_path):
    site = Site(tmp_path, looks=3, reserved=1)
    guard = site.guard()
    assert [guard.submit(better(site.table), META).looks_remaining for _ in range(2)] == [1, 0]
    assert guard.submit(better(site.table), META).failed_checks == ("DATA-004",)
    assert site.check(better(site.table)).verdict == "ACCEPTED"


@pytest.mark.parametrize("damage", ["delete the log", "empty the log", "cut the log", "delete the head"])
def test_a_missing_or_shortened_ledger_never_resets_the_budget(tmp_path, damage):
    site = Site(tmp_path, looks=2)
    running = site.guard()
    for _ in range(2):
        running.submit(better(site.table), META)
    lines = site.ledger.read_bytes().splitlines(keepends=True)
    {
        "delete the log": site.ledger.unlink,
        "empty the log": lambda: site.ledger.write_bytes(b""),
        "cut the log": lambda: site.ledger.write_bytes(b"".join(lines[:-2])),
        "delete the head": (tmp_path / "ledger.jsonl.head").unlink,
    }[damage]()
    for guard in (running, site.guard()):
        with pytest.raises(LedgerError, match="Restore"):
            guard.submit(better(site.table), META)


def test_half_a_line_is_kept_aside_and_crlf_takes_appends(tmp_path):
    site = Site(tmp_path)
    site.guard().submit(better(site.table), META)
    site.ledger.write_bytes(site.ledger.read_bytes().replace(b"\n", b"\r\n") + b'{"format":1,"se')
    assert site.guard().submit(better(site.table), META).looks_used == 2
    (recovery,) = site.entries("recovery")
    assert (tmp_path / recovery["fragment"]).read_bytes() == b'{"format":1,"se'
    verify(site.ledger)


def test_a_known_request_id_gets_its_recorded_answer_for_free(tmp_path):
    site = Site(tmp_path, looks=1)
    first = site.guard().submit(better(site.table), META, request_id="a")
    better(site.table)[::-1].to_csv(tmp_path / "same.csv", float_format="%.17g")
    before = site.snapshot()
    again = site.guard().submit(tmp_path / "same.csv", META, request_id="a")
    assert (again, again.receipt) == (first, first.receipt)
    assert site.snapshot() == before
    for candidate, meta in ((worse(site.table), META), (better(site.table), META | {"version": "3"})):
        with pytest.raises(InputError, match="another submission"):
            site.guard().submit(candidate, meta, request_id="a")
    assert site.guard(mode="exact").submit(better(site.table), META, request_id="a").failed_checks == (
        "DATA-004",
    )


def test_preflights_spend_no_look_and_are_recorded_and_limited(tmp_path):
    site = Site(tmp_path, data={"forbid_overlap_on": ["patient_id"]}, guard={"max_preflights": 2})
    guard, candidate = site.guard(), better(site.table)
    clean, leaked = site.table[["patient_id"]] + "x", site.table[["patient_id"]][:1]
    answers = [guard.preflight(candidate, META, manifest) for manifest in (clean, leaked, leaked)]
    assert [(d.allowed, d.failed_checks) for d in answers] == [
        (True, ()),
        (False, ("DATA-002",)),
        (False, ("DATA-004",)),
    ]
    assert (len(site.entries("preflight")), site.entries("reservation"), guard.looks_remaining()) == (
        2,
        [],
        20,
    )
    assert guard.submit(candidate, META, clean).looks_used == 1


@pytest.mark.parametrize(
    "options",
    [
        {"ledger": "a\0b"},
        {"ledger": "x" * 300},
        {"plan": "a\0b"},
        {"noise_scale": 10**400},
        {"noise_scale": 2e6},
    ],
    ids=["a NUL in the ledger", "a long name", "a NUL in the plan", "a huge integer", "too much noise"],
)
def test_an_impossible_argument_gets_one_of_our_errors_and_starts_nothing(tmp_path, options):
    site = Site(tmp_path, cohort(200))
    before = site.snapshot()
    with pytest.raises((InputError, PlanError)):
        site.guard(**options).submit(better(site.table), META)
    assert site.snapshot() == before
