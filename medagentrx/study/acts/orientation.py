"""Where an agent stands, and what it is to do. Neither depends on a label, beyond the agent's own answers."""

from collections.abc import Iterator
from dataclasses import dataclass

from medagentrx.display import Displayed, html_table
from medagentrx.protocol.agents import Nominee, PastAnswer
from medagentrx.protocol.baselines import why_no_rehearsal
from medagentrx.study.acts.base import EVERY_ROLE, QuickAct, Route
from medagentrx.study.acts.looks import RemainingRequest
from medagentrx.study.agent_readme import readme, takes_nominees
from medagentrx.study.handling import Caller, Overview

ANSWER_COLUMNS = ("date", "version", "asked", "told", "failed checks")


@dataclass(frozen=True)
class AgentStatus(Displayed):
    """What the caller may still do, and what it has been told."""

    plan_id: str
    revision: int
    model_in_service: str | None
    """Its family and its inputs, which a retraining must keep. None where the guard cannot tell them."""
    looks_remaining: int
    preflights_remaining: int
    baseline_rows_remaining: int
    best: PastAnswer | None
    """The last candidate that heard it was better or, if none has, the last that heard yes.

    It starts again with each model in service. Every answer is noisy, so it may not truly be the best.
    """
    answers: tuple[PastAnswer, ...]
    """The caller's own looks, oldest first."""
    nominated: tuple[Nominee, ...]
    next_step: str

    def lines(self) -> list[tuple[str, ...]]:
        """A row for each answer, with the cells that `ANSWER_COLUMNS` names."""
        return [
            (e.date, e.version, e.ask, "yes" if e.allowed else "no", " ".join(e.failed_checks))
            for e in self.answers
        ]

    def _displayed(self) -> Iterator[tuple[str, object]]:
        return self.facts()

    def facts(self) -> Iterator[tuple[str, object]]:
        """All but the answers, each with its label."""
        yield "plan", f"{self.plan_id}, revision {self.revision}"
        yield from [("family of the model in service", self.model_in_service)] * bool(self.model_in_service)
        yield "looks left", self.looks_remaining
        yield "preflights left", self.preflights_remaining
        yield "rows left for `baseline`", self.baseline_rows_remaining
        yield "your best so far", self.best.version if self.best else "none"
        yield "nominated", ", ".join(f"{e.version} as nominee {e.number}" for e in self.nominated) or "none"
        yield "what next", self.next_step

    def _repr_html_(self) -> str:
        return super()._repr_html_() + (html_table(self.lines(), ANSWER_COLUMNS) if self.answers else "")


class AgentStatusRequest(QuickAct[AgentStatus]):
    """Your looks and preflights left, your best so far, your own past answers and your nominees."""

    route = Route("own_status", "GET", "status/own", AgentStatus, EVERY_ROLE)

    def answer(self, overview: Overview, caller: Caller) -> AgentStatus:
        """Other callers' answers, the bits and the formal checks are left out: those tell of the labels."""
        plan, agents = overview.plan, overview.agents
        looks = RemainingRequest().answer(overview, caller).looks_remaining
        heard = agents.heard.get(caller.name, ())
        yeses = [each for each in heard if each.answer.allowed and each.release == agents.in_service]
        # The guard forgets a leader when the locked rows change. A table may leave added rows out.
        leaders = [
            each
            for each in yeses
            if each.answer.ask == "better" and (each.parts == agents.parts or not each.answer.model_sha256)
        ]
        best = next((each.answer for each in reversed(leaders or yeses)), None)
        nominated = agents.nominees.get(caller.name, ())
        hand_over = "`nominate` it" if takes_nominees(plan) else "give it to the supervisor"
        if best and best.model_sha256 and any(e.model_sha256 == best.model_sha256 for e in nominated):
            step = "Your best is handed over. Stop, unless you have one that is clearly better."
        elif not looks:
            step = f"No look is left. If a candidate deserves a formal check, {hand_over}. Then stop."
        elif best:
            step = f"Answers are noisy. If your own rows also favour your best, {hand_over}."
        else:
            how = "" if why_no_rehearsal(plan) else " with `rehearse`, which is free"
            step = f"Compare candidates on your own rows{how}. Then `submit` the best."
        return AgentStatus(
            plan.id,
            plan.revision,
            agents.family,
            looks,
            agents.preflights_left if looks else 0,
            agents.baseline_rows_left,
            best,
            tuple(each.answer for each in heard),
            nominated,
            step,
        )


@dataclass(frozen=True)
class Readme:
    """The text of `agent/README.md`, in Markdown."""

    text: str


class ReadmeRequest(QuickAct[Readme]):
    """The agent's README for the plan in force: the task, the criteria, the costs and the commands."""

    route = Route("readme", "GET", "readme", Readme, EVERY_ROLE)

    def answer(self, overview: Overview, caller: Caller) -> Readme:
        """It is written from the plan, and holds none of its fingerprints."""
        return Readme(readme(overview.plan, overview.agents.why_no_baseline, overview.agents.family))
