"""What a scenario is handed: a folder of its own, a voice, and a way to say what must hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


class Unexpected(Exception):
    """A scenario did not come out as its story says."""


@dataclass(frozen=True)
class DemoStage:
    """A scenario's surroundings, the same in a terminal as in a test."""

    folder: Path
    """New and empty. Every `*.jsonl` under it is replayed afterwards, and its checks get reports."""
    say: Callable[[str], object]
    """Tell one paragraph of the story."""
    seed: int = 0
    endpoint: str | None = None
    model: str | None = None
    """With `endpoint`, the language model that the critic may ask. Neither has a default."""
    skipped: list[str] = field(default_factory=list)

    def expect(self, holds: object, claim: str) -> None:
        """Tell `claim` if it holds, and stop the scenario if not. `python -O` would drop an `assert`."""
        if not holds:
            raise Unexpected(claim)
        self.say(f"[ok] {claim}")

    def skip(self, why: str) -> None:
        """Say that a part was left out, and how to get it. The scenario goes on."""
        self.skipped.append(why)
        self.say(f"[skipped] {why}")
