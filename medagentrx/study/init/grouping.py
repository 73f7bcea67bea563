"""How the rows are grouped: by patient, by site and into subgroups. `init` decides what it was not told."""

from dataclasses import dataclass

import numpy as np

from medagentrx.errors import InputError
from medagentrx.outcomes.cohort import MAX_LEVELS, Cohort
from medagentrx.outcomes.graded import GradedTask
from medagentrx.outcomes.task import Task, columns_of
from medagentrx.stats.arrays import Floats, Ints
from medagentrx.study.init import groups, repeats
from medagentrx.study.init.choices import Ask, Columns
from medagentrx.tables.table import Table

_INDEPENDENT = "If each row is another patient, say `--independent-rows`."


@dataclass(frozen=True)
class Grouping:
    """The columns that the plan will name for each."""

    patients: str | None
    sites: str | None
    across_sites: bool
    """Whether the sites are a sample of many, and so are the clusters. If not, they are strata."""
    subgroups: tuple[str, ...]

    @property
    def cluster_by(self) -> str | None:
        """The column whose rows are not independent."""
        return self.sites if self.across_sites else self.patients

    @property
    def strata(self) -> tuple[str, ...]:
        """The columns that divide the patients into a few groups."""
        sites = None if self.across_sites else self.sites
        return tuple(dict.fromkeys((*self.subgroups, *filter(None, [sites]))))


def _free(table: Table, task: Task, columns: Columns) -> list[str]:
    """The columns that are no row id, label, score or weight."""
    roles = ("row_id", *task.outcome_columns, *task.given_columns, *filter(None, [columns.weight_by]))
    taken = {table.header(name) for name in roles}
    headers = (table.header(name) for name in table.columns if not task.owns(name))
    return [header for header in dict.fromkeys(headers) if header not in taken]


def grouping_of(table: Table, task: Task, columns: Columns) -> Grouping:
    """By the custodian's options, and then by the names of the table's other columns."""
    free, patients, sites = _free(table, task, columns), columns.cluster_by, columns.sites
    if not (patients or columns.independent_rows):
        patients = repeats.named_patients(table, free, columns.forbid_overlap_on)
    count = groups.count_levels(table, sites) if sites else 0
    if (across := count >= groups.FEW_SITES and not columns.cluster_by) and patients:
        raise InputError(
            f"A test across sites takes each row to be another patient, and rows repeat a value of "
            f"`{patients}`. If it names patients, add `--cluster-by {patients}`: the sites are then strata. "
            f"{_INDEPENDENT}"
        )
    if count > MAX_LEVELS and not across:
        raise table.complain(f"has over {MAX_LEVELS} sites, too many for strata. Leave `--sites` out.")

    # A column keeps the name that the custodian typed for it.
    typed = {table.header(n): n for n in (*columns.current_inputs, *columns.inputs, *columns.subgroups)}
    others = (name for name in free if name not in map(table.header, filter(None, (patients, sites))))
    usual = [typed.get(name, name) for name in groups.usual_subgroups(table, others)]
    tested = [*columns.subgroups, *usual * columns.usual_subgroups]
    if sites and (count < groups.FEW_SITES or (columns.usual_subgroups and count <= MAX_LEVELS)):
        sites = typed.get(table.header(sites), sites)
        tested.append(sites)
    if not sites and (columns.usual_subgroups or task.times):  # censoring must allow for sites in any case
        sites = next(filter(groups.is_site, usual), None)
    return Grouping(patients, sites, across, tuple(dict.fromkeys(tested)))


def unnamed_patients(
    table: Table, columns: Columns, grouping: Grouping, cohort: Cohort, scores: Floats, order: Ints, ask: Ask
) -> str | None:
    """A column that the custodian, when asked, says names patients. Raises `InputError` without an answer.

    `cohort` and `scores` are in the `order` of the ids.
    """
    if columns.cluster_by or columns.independent_rows:
        return None
    predictors = (*columns.inputs, *columns.current_inputs, *grouping.subgroups, grouping.sites)
    known = {table.header(name) for name in predictors if name}
    among = [name for name in _free(table, cohort.task, columns) if name not in known]
    # Where stays are clustered already, one row of each shows whether patients come back.
    clusters = cohort.clusters if grouping.patients else None
    rows = np.arange(len(cohort)) if clusters is None else np.unique(clusters, return_index=True)[1]
    if isinstance(cohort.task, GradedTask):
        measures = [columns_of(scores)[0][rows], cohort.task.as_one_number(cohort.y)[rows]]
    else:
        measures = [columns_of(scores)[-1][rows], cohort.endpoints[-1].y[rows]]
    if (found := repeats.may_name_patients(table, among, order[rows], measures)) is None:
        return None
    name, why = found
    if name == "row_id":
        raise InputError(
            f"The row ids may begin with the patient's: cut before their last part, {why}. If they do, give "
            f"patients a column of their own, and name it with `--cluster-by`. {_INDEPENDENT}"
        )
    answer = (
        "" if grouping.across_sites else ask(f"Does `{name}` name patients? Answer yes or no.").casefold()
    )
    if answer in ("y", "yes", "n", "no"):
        return name if answer[0] == "y" else None
    raise InputError(
        f"Cannot tell whether `{name}` names patients who have several rows: {why}. If it does, say "
        f"`--cluster-by {name}`, or name the column that does. {_INDEPENDENT}"
    )
