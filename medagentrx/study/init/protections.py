"""What a plan in force lacks of the protections that `init` writes, and the revision that adds them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ledger_store.reader import reading
from medagentrx.outcomes.cohort import Cohort
from medagentrx.plan.editing import edited
from medagentrx.plan.model import MetricSpec, Plan
from medagentrx.protocol.evidence.loader import Fetch, Loader, scores_on
from medagentrx.protocol.plans import plan_of
from medagentrx.protocol.state import LedgerState
from medagentrx.stats.arrays import Floats
from medagentrx.store import names
from medagentrx.study.init import groups, repeats, safeguards
from medagentrx.study.init.safeguards import Written
from medagentrx.tables.table import Table, loose

_SERVED_BY = {
    "mean_risk_error": {"mean_risk_error", "calibration_intercept", "observed_over_expected"},
    "slope_error": {"slope_error", "calibration_slope"},
}
_TOO_WIDE = 1.5
"""Times the margin that `init` would give the Brier score."""


@dataclass(frozen=True)
class Protections:
    """Each that is lacking, as a sentence, and a revised plan with all that a revision can add."""

    lacking: tuple[str, ...]
    revision: str | None


def protections_in(ledger: Path, state: LedgerState, folder: Path) -> Protections:
    """Those of a ledger's plan. Some need the evidence or the locked table in `folder`, if it is there."""
    assert state.adoption is not None
    plan = plan_of(state.adoption)
    with reading(ledger) as reader:
        draft = _Draft(plan, *_locked_set(plan, state, reader.evidence if reader.has_evidence else None))
    path = next(filter(Path.is_file, (folder / names.LOCKED, folder / names.PREVIOUS)), None)
    table = path and plan.schema.open(path, "locked set", labels=False)
    lacking = (
        *draft.calibration(),
        *draft.brier(),
        *draft.alerts(),
        *draft.shift(),
        *(draft.subgroups(table) if table else ()),
        *draft.anchors(),
    )
    draft.values["plan"]["revision"] += 1
    revision = edited(plan, draft.values).decode() if lacking else None
    return Protections((*lacking, *(_repeated_patients(plan, table) if table else ())), revision)


def _locked_set(plan: Plan, state: LedgerState, fetch: Fetch | None) -> tuple[Cohort | None, Floats | None]:
    """With the scores of the first model that was pinned on it."""
    labels = plan.locked_test_set.sha256
    pins = state.pins.get(labels)
    if not (fetch and pins and pins.first_previous and "auroc" in plan.outcome.metrics):
        return None, None
    patients = filter(None, [plan.cluster_by] if plan.clusters_are == "patients" else ())
    ref = replace(state.ref_of(labels, patients), weights=pins.columns.get("sampling weights"))
    cohort = Loader(plan).cohort(fetch, ref)
    if not all(min(each.whole.class_sizes) for each in cohort.endpoints):
        return None, None
    return cohort, scores_on(fetch, cohort, pins.first_previous.scores)


class _Draft:
    """Each method adds one protection to `values`, and says that the plan lacked it."""

    def __init__(self, plan: Plan, cohort: Cohort | None, scores: Floats | None) -> None:
        self._plan, self._cohort, self._scores = plan, cohort, scores
        self.values: dict[str, Any] = copy.deepcopy(dict(plan.values))
        self._performance = self.values["performance"]
        self._criteria: list[Written] = self._performance["criteria"]
        self._of_risks = "auroc" in plan.outcome.metrics
        usual = (
            e for e in plan.criteria if isinstance(e, MetricSpec) and e.metric == plan.outcome.usual_metric
        )
        self._margin = next((each.margin for each in usual if each.margin), None)
        self._vs = ("previous",)

    @property
    def _auroc_margin(self) -> float:
        return self._margin or safeguards.USUAL_MARGIN

    def calibration(self) -> Iterator[str]:
        wanted = safeguards.of_calibration(self._vs, self._auroc_margin) if self._of_risks else []
        if missing := [each for each in wanted if not _SERVED_BY[each["metric"]] & self._plan.metrics]:
            self._criteria += missing
            yield "Calibration is not tested in full, so a model whose risks are halved may pass."

    def brier(self) -> Iterator[str]:
        if self._cohort is None or self._scores is None:
            return
        fitting = safeguards.of_brier(self._cohort, self._scores, self._vs, self._auroc_margin)
        wide = False
        for each in self._criteria:
            if (each.get("metric"), each.get("test")) == ("brier", "non_inferiority"):
                named = {self._cohort.task.place_of(str(name)) for name in each.get("endpoints", ())}
                most = max(own["margin"] for place, own in enumerate(fitting) if place in named or not named)
                if each["margin"] > _TOO_WIDE * most:
                    each["margin"], wide = most, True
        if wide:
            yield "The margin of the Brier score is wide for a model of this skill."

    def alerts(self) -> Iterator[str]:
        plan, at = self._plan, self._plan.thresholds
        if at and self._cohort and not plan.metrics & {"net_benefit", "sensitivity_at_threshold"}:
            self._criteria += safeguards.of_alerts(self._cohort, self._vs, self._auroc_margin, at)
            yield "Alerts at the plan's threshold are not tested, so a model that gives none may pass."
        wanted = safeguards.of_patients(self._vs, self._auroc_margin, at)
        missing = [each for each in wanted if each["metric"] not in plan.metrics]
        if at and missing and plan.cluster_by and plan.clusters_are == "patients":
            self._criteria += missing
            yield "Alerts are not tested patient by patient, so a score that flickers may pass."

    def shift(self) -> Iterator[str]:
        if self._of_risks and not self._plan.max_shift:
            self._performance["max_shift"] = safeguards.USUAL_MAX_SHIFT
            yield "A large change in mean risk or in who is alerted does not wait for a person."

    def subgroups(self, table: Table) -> Iterator[str]:
        plan, performance = self._plan, self._performance
        if performance.get("subgroups", {}) is None or not (self._of_risks or self._margin):
            return
        usual = groups.usual_subgroups(table, (name for name in table.columns if not plan.holds_labels(name)))
        tested = {*map(loose, plan.subgroups.by if plan.subgroups else ())}
        if missing := [name for name in usual if loose(name) not in tested]:
            new = {
                "by": [],
                "metric": plan.outcome.usual_metric,
                **safeguards.of_subgroups(self._auroc_margin, plan.outcome),
            }
            performance.setdefault("subgroups", new)["by"] += missing
            yield f"Harm to one group of {', '.join(f'`{name}`' for name in missing)} is not tested."
        site = next(filter(groups.is_site, usual), None)
        if site and missing and not plan.sites and plan.clusters_are != "sites":
            self.values["data_management"]["sites"] = site

    def anchors(self) -> Iterator[str]:
        plan = self._plan
        if plan.max_updates == 1:
            return
        drift, anchor = plan.drift.metric if plan.drift else None, "best" if plan.checks_a_year else "anchor"
        tests = [each for each in self._criteria if each.get("test") == "non_inferiority"]
        loose_ones = [each for each in tests if each["metric"] != drift and each["vs"] == ["previous"]]
        subgroups = self._performance.get("subgroups")
        if subgroups and tests and subgroups.get("vs", ["previous"]) == ["previous"]:
            loose_ones.append(subgroups)
        written = len(plan.criteria)
        lacked = any(each in self._criteria[:written] for each in loose_ones) or (
            plan.subgroups and subgroups in loose_ones
        )
        for each in loose_ones:
            each["vs"] = ["previous", anchor]
        if lacked:
            yield "Some tests compare only with the model in service, so small losses can add up."


def _repeated_patients(plan: Plan, table: Table) -> Iterator[str]:
    """No revision mends this: the same patients may lie in both the locked and the sealed set."""
    if plan.cluster_by or plan.values["data_management"].get("independent_rows"):
        return
    if name := repeats.named_patients(table, table.columns, plan.forbid_overlap_on):
        yield (
            f"Rows repeat a value of `{name}`, and count as independent. If it names patients, every SE is "
            "too small: start a new study with `medagentrx init`. If not, add `independent_rows: true` to "
            "`data_management`."
        )
