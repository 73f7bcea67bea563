"""The words that a reader who is no statistician will meet, each explained once."""

from medagentrx.criteria.label_free import verdict

LOOK = "A look is one yes-or-no answer that the test patients give to whoever is building a model."
CHECK = "A formal check tests one model against the whole plan. Nothing else releases a model."
ALPHA = "Alpha is the chance of a wrong pass that the plan tolerates. Each formal check spends some."
BITS = "Bits measure how much the answers have given away about the test patients."

OF_METRICS = {
    "auroc": "AUROC is the chance that a patient with the event scores higher than one without. "
    "1 is perfect, and 0.5 is guessing.",
    "c_index": "Harrell's C is the chance that, of two patients, the first to have the event scores higher.",
    "average_precision": "Average precision is the share of alerts that are true, averaged over thresholds.",
    "brier": "The Brier score is the mean squared gap between a risk and what happened. Lower is better.",
    "log_loss": "Log loss is an overall error that punishes confident mistakes most. Lower is better.",
    "mse": "Mean squared error is in the outcome's units, squared. Its root is given as the typical error.",
    "mae": "Mean absolute error is how far off a prediction is on average. Lower is better.",
    "dice": "Dice is how well a mask overlaps the reference: 1 is exactly, and 0 is not at all. Two empty "
    "masks score 1.",
    "surface_dice": "Surface Dice is the share of two masks' edges that lie within the plan's tolerance of "
    "each other. 1 is perfect.",
    "failure_rate": "An outright failure is an output of no use at all. For a mask that is a Dice under 0.1: "
    "a missed structure, or a mark where there is none. Lower is better.",
    "mean_grade": "A grade says how well an output matches its case's reference: 1 is fully, and 0 is not at "
    "all.",
    "unusable_rate": "An output is unusable if it is empty, cut off, refused or unreadable. It also gets the "
    "grade 0. Lower is better.",
    "harmful_rate": "An output is harmful if the plan's grader marks it so. Lower is better.",
    "net_benefit": "Net benefit is true alerts for each patient, less the harm of the false ones.",
    "calibration_slope": "The calibration slope is 1 when risks are spread rightly, and below 1 when they "
    "are too extreme.",
    "calibration_intercept": "The calibration intercept is fitted with the slope held at 1: "
    "0 is right, and below 0 the risks are too high on average.",
    "observed_over_expected": "Observed over expected is the events that happened over those predicted. "
    "1 is right.",
    "mean_risk_error": "The error in mean risk is how far the mean risk lies from the event rate, in log "
    "odds. 0 is right, and at 0.2 the odds are off by about a fifth.",
    "slope_error": "The error in calibration slope is 0 when risks are spread rightly, and 0.3 when they are "
    "about a third too extreme or too timid.",
    "patient_sensitivity_at_threshold": "Patients alerted in time are those with the event who get an alert "
    "on a row that is labelled as one.",
    "patient_specificity_at_threshold": "Patients spared a false alert are those without the event who get "
    "no alert on any row.",
    "ece": "Calibration error (ECE) is the average gap between predicted and observed risk. 0 is perfect.",
}
_PLAIN_TITLES = {
    "PERF-007": "overall error, or another measure",
    "LIFE-001": "against the first authorised model",
}
"""In place of those that speak of a gate or an anchor. The ledger records those, so they must stay."""


def titled(check: str) -> str:
    """A check id with what it is about, in a reader's words."""
    return f"{check} ({_PLAIN_TITLES[check]})" if check in _PLAIN_TITLES else verdict.titled(check)
