"""Finding the scenarios, and playing one to its end."""

import importlib
import itertools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from ledger_store import VerificationError
from ledger_store.reader import reading
from medagentrx.audit.replay import replay
from medagentrx.cli.demo import scenarios
from medagentrx.cli.demo.stage import DemoStage, Unexpected
from medagentrx.errors import InputError
from medagentrx.report import write_check_report


@dataclass(frozen=True)
class Scenario:
    """One module of `demo/scenarios/`: its place in the tour, its title and its `play`."""

    order: int
    name: str
    title: str
    play: Callable[[DemoStage], None]


def find(name: str | None = None) -> list[Scenario]:
    """Every scenario in the order of the tour, or just the one named."""
    modules = {each.name.replace("_", "-"): each.name for each in pkgutil.iter_modules(scenarios.__path__)}
    if name is not None and name not in modules:
        hint = "".join(f" Did you mean {near}?" for near in get_close_matches(name, modules, 1))
        raise InputError(f"There is no scenario {name!r}.{hint} Choose from: {', '.join(modules)}.")
    found = []
    for each in modules if name is None else [name]:
        module = importlib.import_module(f"{scenarios.__name__}.{modules[each]}")
        title = (module.__doc__ or "").partition("\n")[0]
        found.append(Scenario(getattr(module, "ORDER", 100), each, title, module.play))
    return sorted(found, key=lambda each: (each.order, each.name))


def new_folder(out: Path, name: str) -> Path:
    """`out/name`, or `name-2` and so on. The demo deletes nothing: a ledger may be someone's only copy."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = out / (name if number == 1 else f"{name}-{number}")
            try:
                folder.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise InputError(
            f"Cannot make a folder in {out} ({error.strerror}). Choose another `--out`."
        ) from None
    return folder


def ledgers(stage: DemoStage) -> list[Path]:
    """Every ledger that a scenario left in its folder."""
    return sorted(stage.folder.rglob("*.jsonl"))


def play(scenario: Scenario, stage: DemoStage) -> None:
    """Raises `Unexpected` unless the story holds and every ledger that it left replays."""
    scenario.play(stage)
    try:
        replayed = [replay(ledger) for ledger in ledgers(stage)]
    except VerificationError as error:
        raise Unexpected(f"The ledger replays. ({error})") from error
    if replayed:
        stage.say("[ok] A replay from the ledger alone gives the same answers.")


def write_reports(stage: DemoStage) -> None:
    """A report beside its ledger for each formal check that was not refused."""
    for ledger in ledgers(stage):
        with reading(ledger) as reader:
            checks = [entry.seq for entry in reader.entries() if entry.kind == "check"]
        for entry in checks:
            page = write_check_report(ledger, entry, ledger.with_name(f"{ledger.stem}-check-{entry}"))
            stage.say(f"Report: {page}")
