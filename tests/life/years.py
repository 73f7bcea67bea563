"""A hospital that gets new patients, and certifies files of scores."""

from itertools import count

import pandas as pd
from scipy.special import expit

from medagentrx import Study
from medagentrx.audit import history
from medagentrx.audit.replay import replay
from medagentrx.release import check
from tests.support import META, Site, cohort, run, scored


def model(blur):
    """The first model has 0.7. Less is better, and a negative one is as good as its opposite."""
    return lambda table: scored(table, expit(0.8 * (table["risk"] + blur * table["blur"])))


FIRST, EQUAL, GOOD, BAD = model(0.7), model(-0.68), model(0.0), model(2.5)
REVIEWED = 0.999
"""What is left of a level once a batch has been looked over, and its outcomes were not doubted."""


class Hospital(Site):
    """With 300 locked rows, and `sealed` more in a release set. About 39% of rows are events."""

    def __init__(self, folder, sealed=600, **plan):
        self.sealed = cohort(sealed, 1, "s") if sealed else None
        self.settings = {"release": self.sealed, "max_updates": 4} | plan
        super().__init__(folder, locked := cohort(300), **self.settings)
        self.everyone, self._numbers = pd.concat([locked, self.sealed]), count(2)
        self.everyone[["row_id", "y_score"]].to_parquet(self.previous)
        for name, table in {"locked": locked, "release": self.sealed}.items():
            if table is not None:
                table.drop(columns="y_score").to_parquet(self.folder / f"{name}.parquet")

    def patients(self, rows=600, serving=FIRST):
        table = cohort(rows, number := next(self._numbers), f"q{number}-")
        return table.assign(y_score=serving(table)["y_score"])

    def add(self, rows=600, serving=FIRST, **options):
        table = self.patients(rows, serving) if isinstance(rows, int) else rows
        models = {role: each(table) for role, each in options.items() if callable(each)}
        whose = {"scored_by": self.status.in_service} if self.entries("check") else {}
        added = Study.open(self.plan).add_data(table, **whose | options | models)
        self.everyone, self.newest = pd.concat([self.everyone, table]), table
        return added

    def check(self, candidate, version="2", **options):
        table = candidate(self.everyone) if callable(candidate) else candidate
        return check(self.plan, candidate=table, model_meta=META | {"version": version}, **options)

    def go_on(self, candidate, **options):
        return check(self.plan, candidate=candidate(self.everyone), continues=True, **options)

    def revise(self, revision, **changes):
        self.write_plan(**self.settings | changes, plan={"id": "TEST", "revision": revision})

    def run(self, *arguments):
        return run(*arguments, self.plan)

    @property
    def status(self):
        return history.status(self.ledger)

    def replays(self):
        return replay(self.ledger).corrections == ()

    def rows_read(self, kind="check"):
        """The sizes of the parts that the last such entry read."""
        inputs = self.entries(kind)[-1]["inputs"]
        return [part["test_set"]["version"]["used"] for part in (inputs, *inputs["added"])]
