"""The rules that have changed between releases, each under a name.

Every ledger entry records its *method*: the version of the rules that decided it. A replay holds each entry
to its own method. Only this module compares method numbers. Other code asks whether a rule applies:

    if Rule.PASS_IS_ONE_ANSWER.applies(state.method): ...

To change how an entry is decided, add a rule here under the next method, and raise `METHOD`. Whatever only
the older entries then need goes in `medagentrx.legacy`. The manual prints these sentences.
"""

from enum import Enum, unique
from typing import TypeGuard

METHOD = 4
"""The method that this release writes."""


def is_known(method: object) -> TypeGuard[int]:
    """Whether this release can replay an entry that names this method."""
    return type(method) is int and 1 <= method <= METHOD


def is_newer(method: int) -> bool:
    """Whether a later release than this one wrote that method."""
    return method > METHOD


def is_earlier(method: int, than: int) -> bool:
    """Whether the first method came before the second."""
    return method < than


@unique
class Rule(Enum):
    """One change of the rules: the method that brought it, and what has held since."""

    def __init__(self, since: int, sentence: str) -> None:
        self.since, self.sentence = since, sentence

    def applies(self, method: int) -> bool:
        """Whether an entry of that method is held to this rule."""
        return method >= self.since

    CHECK_NEEDS_MODEL_IN_SERVICE = (
        2,
        "A formal check against a model that has left service is always refused.",
    )
    REUSED_VERSION_IS_WARNED_OF = (
        2,
        "A formal check warns if another model was released under the same version.",
    )
    OUTCOME_IS_FIXED = 2, "A revision of the plan cannot change the task or the outcome."
    SETS_COMPARED_BY_PATIENT = 2, "Sets are compared by patient, and not only by row id."
    RELEASE_SET_SHARES_NO_PATIENT = 2, "A release set that shares a patient with the locked set is refused."
    FRESH_SET_INHERITS_NOTHING = (
        2,
        "A mostly fresh set that shares rows with a used one is refused. It used to inherit all that the "
        "used set had spent.",
    )
    BITS_COUNTED_AT_RESERVATION = (
        2,
        "A resumed check pays for what its set had told when the check began, and not when it ended.",
    )
    BIN_HOLDS_ITS_LOWER_EDGE = (
        2,
        "A score on the edge between two calibration bins is counted in the upper bin.",
    )
    FLOAT32_READ_AS_DECIMALS = (
        2,
        "Scores that were saved as float32 are read as the short decimals that they stand for.",
    )
    MANIFEST_READ_BY_MEANING = (
        2,
        "The manifest's ids match the test set's despite inner zeros, punctuation, `b'...'` or a fixed "
        "prefix or suffix. An inclusion rule compares dates as dates, and takes a value in another spelling "
        "as unknown. A column that cannot be compared is refused.",
    )
    LEVELS_IGNORE_SPELLING = (
        2,
        "Spellings such as `F` and `f` are one level of a subgroup, unless the column holds codes.",
    )
    ROW_OVERLAP_IGNORES_SPELLING = 2, "The validator `row_overlap` ignores how values are spelt."
    LABEL_PROXY_READS_TEXT = (
        2,
        "The validator `label_proxy` ignores how values are spelt, and also reads text as numbers or dates.",
    )
    LOOSENING_NEEDS_SIGNATURES = (
        3,
        "A revision that loosens the plan waits for the signatures of its approvers.",
    )
    LOOSER_PLAN_NEEDS_UNREAD_ROWS = (
        3,
        "A looser plan cannot judge rows that a formal check has read under a stricter one.",
    )
    RELABELLED_SCORES_ARE_REFUSED = (
        3,
        "Scores that are handed in as one release's are refused if the ledger knows them as another model's.",
    )
    REPEATED_DRIFT_TEST_IS_FREE = (
        3,
        "The drift test (LIFE-001) is not priced while it is the very test of another check id.",
    )
    VALIDATION_USES_LOCKED_FLOOR = (
        3,
        "When validation data forecast an answer, the floor on the standard error is that of the locked "
        "set's size, and not of their own.",
    )
    DOUBTED_PASS_WAITS = (
        4,
        "A passed check waits for a person if its model was withdrawn or left service under an alarm, if "
        "the last release was withdrawn, if a backup lost a release with its rollback or alarm, or if an "
        "alarm stands now.",
    )
    ROLLBACK_WITHDRAWS_THE_MODEL = (
        4,
        "A rollback passes over earlier releases of any model that has been withdrawn since.",
    )
    PASS_IS_ONE_ANSWER = (
        4,
        "A formal check that passes is priced as one answer, and not as one for each check id.",
    )
    SAFEGUARDS_HAVE_NO_SWITCH = (
        4,
        "Whatever the plan says, every check pays for what its set has told, every test has a floor on its "
        "standard error, and `on_insufficient: warn` screens a small subgroup.",
    )
    LOSSES_ARE_CAPPED = (
        4,
        "Every test of an unbounded loss caps each row's part. The estimate is the plain figure, with the "
        "capped one in `capped`, and the test fails if the plain figure is past the limit.",
    )
    SAME_COMPARATOR_TESTED_ONCE = (
        4,
        "A comparator that is the same model as an earlier one of its criterion is tested once.",
    )
    TINY_SUBGROUP_IS_NOT_SCREENED = 4, "A subgroup with fewer than 5 events or non-events is not screened."
    SCREEN_NEEDS_A_REACHABLE_LIMIT = (
        4,
        "A subgroup is not screened against a limit that no model could reach.",
    )
    SCREEN_IGNORES_THE_FLOOR = 4, "A screen's slack is measured in standard errors without the floor."
    CENSORING_WITHIN_STRATA = (
        4,
        "Censoring weights are estimated within the subgroups, sites and bands of scores that censoring "
        "depends on, in tests and in the monitor.",
    )
    MEAN_RISKS_ARE_RECORDED = 4, "A formal check records each model's mean risk beside the event rate."
    MONITOR_CHARTS_SUBGROUPS = (
        4,
        "The monitor charts each subgroup and each site, as well as all patients together.",
    )
    MONITOR_RESISTS_OUTLIERS = 4, "One wild value does not set the scale of a regression's charts."
    IDS_COMPARED_WRITTEN_OUT = (
        4,
        "Ids such as `3e3` are also compared written out, in a manifest and in added patients.",
    )
    SYNONYM_IS_UNKNOWN = (
        4,
        "An inclusion rule takes a synonym of its value, such as `Male` for `M`, as unknown, and not as "
        "different.",
    )
    RUN_PAYS_FIRST = (
        4,
        "A submitted model's reservation follows a `run` entry, which pays before the model meets a real "
        "row.",
    )
    ENTRIES_ARE_IN_TIME_ORDER = 4, "No entry is dated in the future, or before the one that it follows."
    DATES_MATCH_THE_CLOCK = (
        4,
        "The date of every reservation and approval is within two days of its entry's time. Only a "
        "reservation under `checks_a_year` used to be held to that.",
    )
    LOST_STAGE_JOINS_ITS_CHECK = (
        4,
        "If a backup ends inside a check's first stage, the later stages that it lost belong to that check.",
    )
    ONE_PLAN_TO_A_REVISION = 4, "Two different plans cannot be proposed under one revision number."
    DECLINE_STANDS = (
        4,
        "A passed check waits for a person if its model was once declined, or if any check was declined "
        "since the last release.",
    )
    METHOD_NEVER_FALLS = (
        4,
        "No entry has an earlier method than one before it. An older program could write any entry but a "
        "revision.",
    )
    LOOK_FORETELLS_THE_CHECK = (
        4,
        "Where a formal check will read more sealed rows than a look reads, the look answers whether that "
        "check would pass. It used to demand the same proof of its own few rows.",
    )
    DECLARED_CHANGE_IS_CHECKED = (
        4,
        "A model of another family than the one in service, or on other inputs, is refused unless it is "
        "declared as a `new_architecture`.",
    )
    CERTIFICATE_NAMES_ITS_STUDY = (
        4,
        "A certificate names its study, and has securesystemslib's default key id.",
    )
