"""What a dossier leaves out of a result, since a figure from a few patients can tell their outcomes."""

from dataclasses import replace

from medagentrx.criteria.label_free.verdict import Reason
from medagentrx.criteria.measurement import Finding, Measurement
from medagentrx.explanation.sizes import counts_in
from medagentrx.plan.model import Plan
from medagentrx.protocol.records import Result

FEWEST = 11
"""A group's figures are shown only from this many patients with the event, and as many without."""
WITHHELD = f"Its figures are withheld, since it may have fewer than {FEWEST} patients of some outcome."
_OF_SUBGROUPS = "PERF-005"
_IMBALANCE = Reason(
    "DATA-005", "Features differ between training and test rows. The check's report has them."
)


def without_small_groups(result: Result, plan: Plan) -> Result:
    """The result with no small group's figures, and with each validator's grade but not its figures."""

    def is_small(each: Measurement) -> bool:
        if each.check != _OF_SUBGROUPS:
            return False
        tested_from = plan.subgroups.min_events if plan.subgroups else 0
        return min(counts_in(each.note) or [tested_from]) < FEWEST

    def blanked(each: Measurement) -> Measurement:
        """It keeps only on which side of its limit it fell."""
        named = replace(each, estimate=None, se=None, df=None, comparator=None, boundary=None, capped=None)
        return replace(named, note=WITHHELD, distance=1.0 if each.passed else None, test_se=0.0, critical=0.0)

    def graded(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(Finding(each.severity, "", validator=each.validator) for each in findings)

    def shown(measurements: tuple[Measurement, ...]) -> tuple[Measurement, ...]:
        # A validator's slices have no recorded size here, so none is shown.
        kept = (each for each in measurements if each.check == _OF_SUBGROUPS or each.subgroup is None)
        return tuple(blanked(each) if is_small(each) else each for each in kept)

    # The warnings of subgroups give their counts, and those of the features' balance their levels.
    warnings = (
        _IMBALANCE if e.check == _IMBALANCE.check else e for e in result.warnings if e.check != _OF_SUBGROUPS
    )
    return replace(
        result,
        observed=replace(
            result.observed,
            measurements=shown(result.observed.measurements),
            uncorrected=shown(result.observed.uncorrected),
            findings=graded(result.observed.findings),
        ),
        screened=replace(result.screened, findings=graded(result.screened.findings)),
        warnings=tuple(dict.fromkeys(warnings)),
    )
