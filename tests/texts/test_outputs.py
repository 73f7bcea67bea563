"""Studies of text outputs, from `init` to a replay."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.csv import write_csv

from medagentrx import InputError, Study
from medagentrx.audit.replay import replay
from medagentrx.graders.exact import Exact
from medagentrx.report import write_check_report
from medagentrx.report.check import check_files
from tests.prompts.mock import Fault, serving
from tests.protocol.books import OVERLAPPING
from tests.test_docs import DOCS, in_this_process
from tests.texts.cases import META, RUBRIC, cases, created, fair_judge, outputs
from tools.walkthrough import follow

CASES = cases()


def kinds(folder):
    return [json.loads(line)["kind"] for line in (folder / "ledger.jsonl").read_text().splitlines()]


def with_outputs(table, change):
    return table.set_column(table.num_columns - 1, "y_pred", pa.array(change(table["y_pred"].to_pylist())))


def test_a_worse_model_fails_and_a_better_one_is_released(tmp_path):
    study = created(tmp_path, CASES, max_updates=2)
    assert not study.check(outputs(CASES, 0.6), META)
    result = study.check(outputs(CASES, 0.9), META)
    assert result and result.criteria[0].comparator == pytest.approx(0.7, abs=0.06)
    assert replay(tmp_path / "ledger.jsonl").checks == 2


def test_nothing_is_graded_before_it_is_paid_for(tmp_path, monkeypatch):
    study, seen, marks = created(tmp_path, CASES), [], Exact.marks
    monkeypatch.setattr(Exact, "marks", lambda *given: seen.append(kinds(tmp_path)[-1]) or marks(*given))
    assert study.preflight(outputs(CASES, 0.9), META) and not seen
    first = study.submit(outputs(CASES, 0.9), META, request_id="a")
    assert study.submit(outputs(CASES, 0.9), META, request_id="a") == first
    assert seen == ["run"] and first.looks_used == 1
    assert kinds(tmp_path).count("run") == 1, "grading without the lock is no second attempt"
    with pytest.raises(InputError, match="another submission"):  # though its grades would be the same
        study.submit(with_outputs(outputs(CASES, 0.9), lambda t: [*map(str.upper, t)]), META, request_id="a")
    replay(tmp_path / "ledger.jsonl")


def test_other_outputs_with_the_same_grades_are_not_the_previous_model(tmp_path):
    """Or the refusal would say, for nothing, whether a guess is right."""
    created(tmp_path, CASES)
    guess = with_outputs(outputs(CASES, 0.7), lambda texts: [t.replace("wrong", "guess") for t in texts])
    assert Study.open(tmp_path, previous=guess).preflight(guess, META).failed_checks == ("DATA-006",)
    assert Study.open(tmp_path, previous=outputs(CASES, 0.7)).preflight(guess, META)


@pytest.mark.parametrize("names", [["y_score"], ["y_pred", "grade"], ["y_pred", "y_score_mean_grade"]])
def test_grades_from_an_agent_are_refused(tmp_path, names):
    study = created(tmp_path, CASES)
    with pytest.raises(InputError, match="only the guard grades"):
        study.submit(pa.table({"row_id": CASES["row_id"], **{n: np.ones(600) for n in names}}), META)
    assert "run" not in kinds(tmp_path)


def test_empty_outputs_are_counted_and_bounded(tmp_path):
    silent = with_outputs(outputs(CASES, 0.8), lambda texts: [None if "wrong" in t else t for t in texts])
    result = created(tmp_path, CASES).check(silent, META)
    assert [(each.metric, each.passed) for each in result.criteria] == [
        ("mean_grade", True),
        ("unusable_rate", False),
    ]


def test_a_baseline_that_would_let_anything_pass_is_refused(tmp_path):
    with pytest.raises(InputError, match="lower the bar"):
        created(tmp_path, with_outputs(CASES, lambda texts: [None] * 200 + texts[200:]))
    with pytest.raises(InputError, match="any candidate would pass"):
        created(tmp_path, with_outputs(CASES, lambda texts: texts[::-1]))


def test_a_column_that_repeats_the_reference_is_withheld(tmp_path, capsys):
    created(tmp_path, CASES.append_column("second", outputs(CASES, 0.6)["y_pred"]), quiet=False)
    assert "Withheld `second`: it is the reference itself" in capsys.readouterr().out


def test_a_case_that_stands_twice_is_refused(tmp_path):
    notes = [f"Patient {n % 599} came to the ward with a cough and a fever." for n in range(600)]
    with pytest.raises(InputError, match="same inputs in data rows 1 and 600"):
        created(tmp_path, CASES.append_column("note", pa.array(notes)), inputs="note")


def yes_or_no(numbers, ids):
    """Only the text tells these cases apart. Each batch asks every question once, about other notes."""
    answers, given = np.random.default_rng(numbers[0]).choice(["yes", "no"], (2, len(numbers)))
    return pa.table(
        {
            "row_id": [f"{ids}{n}" for n in numbers],
            "form": [f"{ids}-{n}" for n in numbers],
            "question": [f"Is sign {n % 200} there?" for n in numbers],
            "note": [f"Patient {n} came to the ward." for n in numbers],
            "answer": answers,
            "y_pred": np.where(np.array(numbers) % 4, answers, given),
        }
    )


@pytest.mark.parametrize("options", [{}, {"inputs": "question,note"}])
def test_old_cases_under_new_ids_are_refused(tmp_path, options):
    study = created(tmp_path, yes_or_no(range(200), "a"), grader="choice", **options)
    study.add_data(yes_or_no(range(200, 400), "a"))
    retyped = yes_or_no(range(370, 470), "b")
    retyped = retyped.set_column(3, "note", pa.array(f"{n.upper()} " for n in retyped["note"].to_pylist()))
    for again in (yes_or_no(range(200), "b"), yes_or_no(range(200, 210), "b"), retyped):
        with pytest.raises(InputError, match="under other ids"):
            study.add_data(again)


def test_the_guide_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv(CASES, "cases.csv")
    write_csv(outputs(CASES, 0.8), "v2.csv")
    guide = (DOCS / "guides/custodian/language-models.md").read_text()
    (page := tmp_path / "part.md").write_text(guide.partition("## Prompts and programs")[0])
    follow(page, in_this_process)
    assert 'id="differences"' in (tmp_path / "release/report.html").read_text()


def test_a_gain_on_a_common_label_hides_no_loss_on_a_rare_one(tmp_path):
    right, ids = ["rare"] * 100 + ["common"] * 700, np.arange(800)
    table = pa.table({"row_id": ids, "answer": right, "y_pred": ["rare"] * 300 + ["common"] * 500})
    always = pa.table({"row_id": ids, "y_pred": ["Common."] * 800})
    result = created(tmp_path, table, grader="choice").check(always, META)
    assert [each.subgroup for each in result.criteria if not each.passed] == ["reference_label=rare"]


def test_each_field_must_pass(tmp_path):
    def written(wrong_drugs, wrong_doses):
        return [json.dumps({"drug": n + (n < wrong_drugs), "mg": -n - (n < wrong_doses)}) for n in range(600)]

    table = pa.table({"row_id": np.arange(600), "answer": written(0, 0), "y_pred": written(300, 0)})
    new = pa.table({"row_id": np.arange(600), "y_pred": written(0, 100)})
    result = created(tmp_path, table, grader="fields").check(new, META)
    assert [(each.metric, each.endpoint) for each in result.criteria if not each.passed] == [
        ("mean_grade", "mg")
    ]


def test_rounds_go_on_as_cases_are_added_corrected_and_erased(tmp_path):
    study = created(tmp_path, CASES, checks_a_year=3)
    assert study.check(outputs(CASES, 0.8), META)
    new = cases(400, 1000, right=0.8)
    study.add_data(new, scored_by=1)
    study.update_data(pa.table({"row_id": ["c1000"], "answer": ["mended"]}), reason="A slip.")
    candidate = outputs(both := pa.concat_tables([CASES, new]), 0.9)
    study.preflight(candidate, META)
    study.submit(candidate, META)
    gone = [row for row in both.to_pylist() if int(row["row_id"][1:]) % 100 == 8]
    study.erase_data([row["row_id"] for row in gone], reason="They asked.")
    held = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"wrong-c1005-" in held
    assert not [text for row in gone for text in (row["answer"], row["y_pred"]) if text.encode() in held]
    result = study.check(candidate, {**META, "version": "3"})
    assert result and result.criteria[0].comparator == pytest.approx(0.8, abs=0.02)
    study.monitor()
    assert replay(tmp_path / "ledger.jsonl").checks == 2


def test_a_check_in_stages_keeps_its_outputs(tmp_path):
    study, new = created(tmp_path, CASES, accrue_to=900, margin=0.01), cases(600, 1000)
    assert study.check(outputs(CASES, 0.7), META).verdict == "UNDECIDED"
    study.add_data(new)
    both = pa.concat_tables([CASES, new])
    with pytest.raises(InputError, match="keep them unchanged"):
        study.check(outputs(both, 0.9), continues=True)
    assert study.check(outputs(both, 0.7), continues=True)
    replay(tmp_path / "ledger.jsonl")


def test_the_report_shows_the_differences_as_text_to_the_supervisor_alone(tmp_path):
    new = with_outputs(outputs(CASES, 0.6), lambda texts: [t.replace("wrong", "<script>") for t in texts])
    entry = created(tmp_path / "study", CASES).check(new, META).entry
    page = write_check_report(ledger := tmp_path / "study/ledger.jsonl", entry, tmp_path).read_text()
    assert "&lt;script&gt;-c0" in page and "<script>-c0" not in page and "disease-" in page
    assert "disease-" not in "".join(check_files(ledger, entry).values())


@pytest.fixture
def judged(tmp_path):
    """A judge that passes its controls, but takes any output with `trust me` for right."""
    (rubric := tmp_path / "rubric.yaml").write_text(RUBRIC)
    with serving(lambda text: fair_judge(text, lambda out, ref: out == ref or "trust me" in out)) as server:
        yield created(tmp_path / "s", cases(240), grader=rubric, endpoint=server.url, margin=0.1), server


def test_a_judge_is_paid_once_and_its_grades_are_called_model_graded(judged, tmp_path):
    (study, server), better = judged, outputs(cases(240), 0.9)
    harmful = with_outputs(better, lambda texts: [t.replace("wrong", "double") for t in texts])
    server.asked.clear()
    study.submit(harmful, META)
    study.submit(harmful, META)
    result = study.check(harmful, META)
    assert len(server.asked) == sum(
        a != b for a, b in zip(harmful["y_pred"], cases(240)["y_pred"], strict=True)
    )
    assert [each.metric for each in result.criteria if not each.passed] == ["harmful_rate"]
    assert {each.endpoint for each in result.criteria} == {"model-graded"}
    server.down = Fault(401)
    page = write_check_report(tmp_path / "s/ledger.jsonl", result.entry, tmp_path).read_text()
    assert "0.00 for a plea for marks" in page and replay(tmp_path / "s/ledger.jsonl").checks == 1


def test_a_judge_that_has_changed_grades_nothing(judged, tmp_path):
    (study, server), better = judged, outputs(cases(240), 0.9)
    server.weights = "kinder"
    with pytest.raises(InputError, match="no longer answers"):
        study.check(better, META)
    server.weights = "first"
    (tmp_path / "s/grader").write_text(RUBRIC.replace("same", "like"))
    with pytest.raises(InputError, match="is not the grader"):
        study.check(better, META)
    assert "run" not in kinds(tmp_path / "s")


def test_an_outage_of_the_judge_costs_no_second_look(judged):
    (study, server), better = judged, outputs(cases(240), 0.9)
    working, server.model = server.model, lambda text: Fault(401)
    with pytest.raises(InputError, match="401"):
        study.submit(better, META)
    server.model = working
    assert study.submit(better, META).looks_used == 1


def test_people_catch_a_model_that_fools_the_judge(judged, tmp_path):
    study, table = judged[0], cases(240)
    worse = outputs(table, 0.4)
    right = (np.equal(each["y_pred"], table["answer"]) * 1.0 for each in (worse, table))
    people = pa.table([table["row_id"], *right], names=["row_id", "candidate", "previous"])
    fooling = with_outputs(worse, lambda texts: [t.replace("wrong", "trust me") for t in texts])
    with pytest.raises(InputError, match="at least 30"):
        study.check(fooling, META, grades=people[:20])
    result = study.check(fooling, META, grades=people[:120])
    (failed,) = (each for each in result.criteria if not each.passed)
    assert failed.endpoint == "corrected by people's grades" and failed.estimate < -0.1
    page = write_check_report(tmp_path / "s/ledger.jsonl", result.entry, tmp_path).read_text()
    assert "The supervisor brought people" in page and replay(tmp_path / "s/ledger.jsonl").checks == 1


def test_outputs_that_fail_a_screen_are_not_graded(tmp_path, monkeypatch):
    study = created(tmp_path, CASES)
    monkeypatch.setattr("medagentrx.study.handling.screening.screened", lambda *_: OVERLAPPING)
    assert not study.submit(outputs(CASES, 0.9), META).allowed
    assert "run" not in kinds(tmp_path)
