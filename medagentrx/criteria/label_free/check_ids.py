"""Every check id, with its cause and remedy. The manual's page of check ids is written from this."""

from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["refusal", "label-free", "criterion", "hold", "warning"]


class CheckId(NamedTuple):
    """What an id is about, and when it is given."""

    kind: Kind
    title: str
    when: str
    remedy: str = ""


CHECK_IDS = {
    "PLAN-001": CheckId(
        "refusal",
        "the plan in force",
        "The plan is not the one that the ledger runs under.",
        "Restore it, or run `plan adopt`.",
    ),
    "PLAN-002": CheckId(
        "refusal",
        "the modification",
        "The modification is not listed or, for a look, not automatic. Or the candidate is not that kind of "
        "change: it has another architecture, family or inputs, or it is a `recalibration`.",
        "Declare what it truly is. If the plan does not allow that, ask the custodian.",
    ),
    "PLAN-003": CheckId("refusal", "the intended use", "The intended use differs.", "Revise the plan."),
    "PLAN-004": CheckId(
        "refusal",
        "the number of updates",
        "A formal check is asked for, and `max_updates` or `update_frequency` is used up.",
        "Wait or, if it is `max_updates`, run `medagentrx data add` and then `medagentrx plan renew`.",
    ),
    "PLAN-005": CheckId(
        "refusal",
        "the model's inputs",
        "A model, or a placeholder in a prompt, asks for an input that the plan does not approve, or scores "
        "came under `model.required`.",
        "Submit a model of the approved inputs.",
    ),
    "PLAN-006": CheckId("hold", "a person's approval", "The plan's `approvals.release` is 1 or more."),
    "PLAN-007": CheckId(
        "refusal",
        "a plan that was loosened",
        "An earlier formal check read all these rows under a stricter plan.",
        "Add patients, or restore what was loosened.",
    ),
    "MODEL-001": CheckId(
        "label-free",
        "running the model",
        "A model crashes, hangs or gives unusable scores on the real rows. The words are fixed.",
        "Make it cope with gaps, and with levels that it has not met.",
    ),
    "MODEL-002": CheckId(
        "refusal",
        "one score for one patient",
        "A score changes when its row is scored again, wholly alone or among other rows. A third of the "
        "made-up rows are tried, and then a quarter of the real ones, at most 1,000. Each time 32 of them "
        "are also scored alone, or 4 by a program. If only the real ones show it, it is told in fixed words "
        "and spends the look.",
        "Use nothing random, and nothing of the other rows, such as their mean.",
    ),
    "DATA-001": CheckId(
        "refusal",
        "the locked set",
        "A set's ids, labels, weights or a column that the plan uses are not the ones pinned.",
        "Restore the table, or revise the plan.",
    ),
    "DATA-002": CheckId(
        "label-free",
        "overlap with training data",
        "Training and test rows share a value of a `forbid_overlap_on` column.",
        "Train without those patients.",
    ),
    "DATA-003": CheckId(
        "label-free",
        "the inclusion rule",
        "A training row breaks the plan's `training_inclusion`.",
        "Train without those rows.",
    ),
    "DATA-004": CheckId(
        "refusal",
        "the budget of looks",
        "The looks, the caller's quota or the preflights are used up.",
        "Stop.",
    ),
    "DATA-005": CheckId(
        "warning",
        "the balance of features",
        "In a formal check, a feature's standardised mean difference between the manifest and the test set "
        "exceeds 0.1.",
    ),
    "DATA-006": CheckId(
        "refusal",
        "the files' digests",
        "A file does not match its stated digest. Or `previous`, `anchor` or `best` is not a pinned or "
        "accepted model. Or a supervised refit does not give the candidate's scores.",
        "Pass the right one.",
    ),
    "PERF-001": CheckId("criterion", "AUROC", "A test of `auroc` fails."),
    "PERF-002": CheckId(
        "criterion",
        "sensitivity or specificity",
        "A test of either fails, for rows or patients, at a threshold, a rate of alerts or a specificity.",
    ),
    "PERF-003": CheckId(
        "criterion",
        "calibration",
        "A test of `mean_risk_error`, `slope_error`, the slope, the intercept or `observed_over_expected` "
        "fails.",
    ),
    "PERF-004": CheckId("criterion", "net benefit", "A test of `net_benefit` fails."),
    "PERF-005": CheckId(
        "criterion",
        "a subgroup",
        "A subgroup fails. It is also the warning that a small one was only screened, or not tested.",
    ),
    "PERF-006": CheckId(
        "warning",
        "the power of the AUROC test",
        "With the candidate's SE, a model as good as its comparator would pass the AUROC test less often "
        "than `power.min_power`.",
    ),
    "PERF-007": CheckId(
        "criterion",
        "another metric, or the gate",
        "The gate fails, or a loss, `ece`, `average_precision`, PPV, NPV, `c_index` or `accuracy`.",
    ),
    "PERF-008": CheckId(
        "hold",
        "a gain that is too large to take on trust",
        "The gain over `previous` is beyond `max_gain`, or cannot be estimated.",
    ),
    "PERF-009": CheckId(
        "hold",
        "a change in who is alerted",
        "The mean risk or the patients alerted change by more than `max_shift` allows, for better or worse.",
    ),
    "LIFE-001": CheckId("criterion", "drift from the anchor", "The test of `cumulative_drift` fails."),
    "LIFE-002": CheckId(
        "refusal",
        "the alpha left",
        "A formal check has no alpha left, its level would be below 1e-9, or the year's checks are used.",
        "Run `medagentrx data add` and then `medagentrx plan renew`, or wait for the date that it gives.",
    ),
    "LIFE-003": CheckId(
        "warning",
        "reuse of the test set",
        "Only in entries before method 4: a check did not pay for what its set had told. It gives the bits, "
        "and the verdict had it paid.",
    ),
    "LIFE-004": CheckId(
        "refusal",
        "a comparator that was replaced",
        "`previous` is a retired model, and the ledger lacks the released one's scores on this set. A look "
        "goes on, with this warning. A table counts as a retired model's if it repeats that model's scores "
        "on 20 or more rows of any set, or equals the anchor. Other scores are taken on your word, once for "
        "each release and set.",
        "Score the set with the released model, and pass that as `--previous`.",
    ),
    "LIFE-005": CheckId(
        "refusal",
        "the rows that a check may read",
        "No fresh row is left. Or, for `--continue`, no check is undecided or no patient has come.",
        "Run `data add`.",
    ),
    "LIFE-006": CheckId(
        "warning", "an undecided check that was given up", "This check ended one that was undecided."
    ),
    "LIFE-007": CheckId(
        "warning",
        "the looks' true results were opened",
        "Someone opened the true results of looks on these rows, or their monitoring charts.",
    ),
    "LIFE-008": CheckId(
        "hold",
        "a fault that was seen in service",
        "The candidate was once withdrawn or alarmed, the last release was withdrawn, or an alarm stands.",
    ),
    "LIFE-010": CheckId(
        "hold",
        "an earlier decline",
        "An approver once declined this very model, and must now approve it. Or another model was declined "
        "since the last release.",
    ),
    "LIFE-009": CheckId(
        "hold",
        "records that were changed",
        "The check passes only because records were corrected or removed after they had been read, or it "
        "reads outcomes that were accepted in spite of a doubt.",
    ),
    "DOC-001": CheckId(
        "label-free",
        "the model card",
        "The model's metadata lacks a field that the card needs.",
        "Fill it in `model.yaml`.",
    ),
    "DOC-002": CheckId(
        "warning",
        "a version that names two models",
        "In a formal check, other scores were already released under this `version`.",
    ),
}
