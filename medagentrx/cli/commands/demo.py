"""The tour for newcomers."""

import textwrap
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Exit, Option

from medagentrx.cli.app import FAILED, app
from medagentrx.cli.output import say


def _tell(paragraph: str) -> None:
    """Prose is wrapped. Text that has its own lines, such as a table, is only indented."""
    if "\n" in paragraph:
        say(textwrap.indent(paragraph, "  "))
        return
    hanging = "  " + " " * (paragraph.find("] ") + 2) * paragraph.startswith("[")
    wrapper = textwrap.TextWrapper(100, "  ", hanging, break_long_words=False, break_on_hyphens=False)
    say(wrapper.fill(paragraph))


@app.command()
def demo(
    out: Annotated[Path | None, Option(help="Keep each scenario's ledgers and reports here.")] = None,
    scenario: Annotated[str | None, Option(help="Play only this one. [default: all]")] = None,
    names: Annotated[bool, Option("--list", help="List the scenarios, and play none.")] = False,
    seed: Annotated[int, Option(min=0, help="Draws other patients and other noise.")] = 0,
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible URL, for the critic.")] = None,
    model: Annotated[str | None, Option(help="The language model at --endpoint.")] = None,
) -> None:
    """Watch the guard at work on synthetic patients. Exits 1 if a story does not come out as told."""
    from medagentrx.cli.demo import tour
    from medagentrx.cli.demo.stage import DemoStage, Unexpected

    chosen, failed, skipped = tour.find(scenario), [], []
    if names:
        say("\n".join(f"{each.name:20} {each.title}" for each in chosen))
        return
    with TemporaryDirectory(prefix="medagentrx-demo-") if out is None else nullcontext(out) as root:
        for each in chosen:
            stage = DemoStage(tour.new_folder(Path(root), each.name), _tell, seed, endpoint, model)
            say(f"{each.name}: {each.title}")
            try:
                tour.play(each, stage)
            except Unexpected as claim:
                failed.append(each.name)
                _tell(f"[NOT AS EXPECTED] This did not hold: {claim}")
            skipped += [each.name] * bool(stage.skipped)
            if out:
                tour.write_reports(stage)
            say(f"  Files: {stage.folder}\n" if out and any(stage.folder.iterdir()) else "")
    say(f"{len(chosen) - len(failed)} of {len(chosen)} came out as told.")
    if skipped:
        say(f"Parts were skipped in: {', '.join(skipped)}.")
    if failed:
        say(f"Not as expected: {', '.join(failed)}.")
        raise Exit(FAILED)
    if out is None:
        say("Add `--out DIR` to keep the ledgers and reports.")
