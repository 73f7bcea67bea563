"""The files of one formal check."""

import base64
import json
import os
import tempfile
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Any

from markupsafe import Markup

from ledger_store.files import replace_durably
from ledger_store.reader import reading
from medagentrx.audit.closed import NONE, closed_in, open_looks
from medagentrx.audit.history import events
from medagentrx.criteria.label_free.verdict import ids_of
from medagentrx.errors import InputError
from medagentrx.explanation.comparisons import bound_of
from medagentrx.plan.model_meta import digest_name
from medagentrx.protocol.approvals import messages_of
from medagentrx.protocol.codec import to_json
from medagentrx.protocol.later_stages import chances_after
from medagentrx.protocol.state import LedgerState
from medagentrx.protocol.status import Status
from medagentrx.report.card import card_of
from medagentrx.report.charts import Plot
from medagentrx.report.differences import differences
from medagentrx.report.evaluation import Evaluation
from medagentrx.report.rendering import render
from medagentrx.report.timeline import Timeline, spending, told_and_true
from medagentrx.report.worst_cases import worst_cases

JSON, PAGE, CARD, FIGURES = NAMES = "report.json", "report.html", "model-card.md", "model-card.svg"
_LINES_SHOWN = 100
_SHEET_WIDTH = 950


def prepare_folder(out: str | os.PathLike[str]) -> Path:
    """Make the folder and prove that a report can be written there, which is best known before a check."""
    folder = Path(out)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\n")
        taken = [name for name in NAMES if (folder / name).is_dir()]
    except OSError as error:
        raise InputError(
            f"Cannot write a report in {folder} ({error.strerror}). Name another folder."
        ) from error
    if taken:
        raise InputError(
            f"{folder / taken[0]} is a folder, where a report needs a file. Name another folder."
        )
    return folder


def check_files(
    ledger: str | os.PathLike[str], entry: int, opened: frozenset[str] = NONE, *, cases: bool = False
) -> dict[str, str]:
    """The report and the model card of the formal check at `entry`, by file name.

    They show the ledger as it stood at that entry. Those of a check that was held go on to its last approval,
    or to the entry at which it lapsed. If its model has since left service or raised an alarm, they say so.
    `opened` are the sets whose closed looks the reader has opened. With `cases`, which is for a supervisor
    alone, the page also shows patients' images or texts.
    """
    timeline, run, state = Timeline(), None, LedgerState()
    with reading(ledger) as reader:
        for event in events(reader, state):  # to the end, where the signature is
            hold = state.hold_at(entry)
            if event.seq <= entry or (hold and (hold.state == "waiting" or hold.last_entry == event.seq)):
                timeline.add(event)
            if event.seq == entry:
                run = Evaluation.of(event, reader)
        closed = closed_in(reader, state, opened)
        drawn = run.result if cases and run and run.is_check else None
        differing = drawn and differences(Path(ledger), state, drawn, reader.evidence)
        worst, undrawn = worst_cases(Path(ledger), state, drawn, reader.evidence) if drawn else ([], None)
    if run is None or not run.is_check:
        raise InputError(f"Entry {entry} of {ledger} is no formal check. `ledger show` lists the entries.")

    run = replace(run, hold=state.hold_at(entry)).as_of(state)
    last = run.hold.last_entry if run.hold else entry
    whole, card = [each for each in timeline.moments if each.line.entry <= last], card_of(run)
    moments = [each.as_told if each.line.entry in closed else each for each in whole]
    figures = _sheet(run)
    return {
        JSON: json.dumps(_as_json(run, moments[-1].status), indent=2) + "\n",
        PAGE: render(
            "check.html",
            run=run,
            card=card,
            worst=worst,
            differing=differing,
            undrawn=undrawn,
            status=moments[-1].status,
            moments=moments[-_LINES_SHOWN:],
            closed=moments != whole,
            earlier=len(moments[:-_LINES_SHOWN]),
            told=told_and_true(moments),
            spending=spending(moments),
        ),
        CARD: render("card.md", run=run, card=card, figures=figures and FIGURES),
        **({FIGURES: figures} if figures else {}),
    }


def whole_card(run: Evaluation) -> str:
    """The model card with its figure inside it, for a reader who gets that one file."""
    figures = _sheet(run)
    inside = figures and Markup(f"data:image/svg+xml;base64,{base64.b64encode(figures.encode()).decode()}")
    return render("card.md", run=run, card=card_of(run), figures=inside)


def write_check_report(
    ledger: str | os.PathLike[str],
    entry: int,
    out: str | os.PathLike[str],
    *,
    open: bool = False,
    signing_key: str | os.PathLike[str] | None = None,
) -> Path:
    """Write the report and the model card of the formal check at `entry`, and return the page's path.

    With `open`, its history shows the true results of closed looks, and the ledger records that.
    """
    texts = check_files(ledger, entry, open_looks(ledger, signing_key) if open else NONE, cases=True)
    folder = prepare_folder(out)
    try:
        # First, so that no failure leaves another check's verdict among these files. This check's own JSON
        # stays until it is replaced, since it tells the retry of a killed `approve` which check was meant.
        own, kept = json.loads(texts[JSON])["entry_hash"].encode(), folder / JSON
        for name in NAMES:
            if not (name == JSON and kept.is_file() and b'"entry_hash": "%b"' % own in kept.read_bytes()):
                (folder / name).unlink(missing_ok=True)
        for name, text in texts.items():
            replace_durably(folder / name, text.encode())
    except OSError as error:
        raise InputError(
            f"Cannot write a report in {folder} ({error.strerror}). Name another folder."
        ) from error
    return folder / PAGE


def _sheet(run: Evaluation) -> str | None:
    """The findings' plots as one image, since Markdown can hold none."""
    if not (plots := [chart for each in run.findings for chart in each.charts]):
        return None
    rows: list[list[Plot]] = [[]]
    for chart in plots:
        if sum(each.width for each in rows[-1]) + chart.width > _SHEET_WIDTH:
            rows.append([])
        rows[-1].append(chart)
    tops = [0, *accumulate(max(each.height for each in row) + 34 for row in rows)]
    placed = [
        (left, top, chart)
        for top, row in zip(tops, rows, strict=False)
        for left, chart in zip([0, *accumulate(each.width for each in row)], row, strict=False)
    ]
    return render("sheet.svg", placed=placed, width=_SHEET_WIDTH, height=tops[-1])


def _as_json(run: Evaluation, status: Status) -> dict[str, Any]:
    """What `check --json` prints, but for the receipt and the certificate, and what it takes to file it."""
    result, plan, request, change = run.result, run.event.plan, run.record.request, run.modification
    candidate = result and result.inputs.candidate
    approvers = [each.by for each in run.hold.approvals] if run.hold and run.released else []
    declined = [str(each) for each in run.declines]
    return {
        "verdict": run.verdict,
        "failed_checks": result.failed_checks if result else ids_of(run.failures),
        "warnings": ids_of(result.warnings if result else ()),
        "level": result and result.level,
        "surprise_bits": (result or run.event.status).surprise_bits,
        "criteria": [row.measurement.to_json() | {"bound": bound_of(row.measurement)} for row in run.rows],
        "findings": to_json(result.findings if result else ()),
        "messages": [
            *messages_of(result, approvers),
            *run.recoveries,
            *map(str, run.loosened),
            *plan.notices,
            *declined,
        ]
        if result
        else [*map(str, run.failures)],
        "entry": run.event.seq,
        "candidate": digest_name(request.model.version, candidate.digest) if candidate else None,
        "model_sha256": run.model,
        "earlier_models": run.earlier_models,
        "gain": result and result.observed.gain,
        "explanation": to_json(run.explanation),
        "stage": to_json(result and result.stage),
        "ahead": to_json(result and chances_after(result, plan)),
        "loosened": to_json(run.loosened),
        "declined": to_json(run.declines),
        "recoveries": run.recoveries,
        "uncorrected": [then.measurement.to_json() for then, _ in run.both_ways],
        "data_changes": to_json(run.event.past.changes),
        "undermined": run.undermined,
        "max_gain": plan.max_gain,
        "carriers": dict(result.observed.carriers) if result else {},
        "hold": to_json(run.hold),
        "since": run.since,
        "entry_hash": run.event.entry.hash,
        "recorded_at": run.event.recorded_at,
        "caller": request.caller,
        "by": request.by,
        "outcome": run.record.outcome,
        "model": to_json(request.model),
        "modification": to_json(change),
        "plan": {"id": plan.id, "revision": plan.revision, "digest": plan.digest},
        "inputs": to_json(run.record.inputs),
        "status": to_json(status),
    }
