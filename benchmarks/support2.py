"""SUPPORT2 (Knaus et al. 1995), from Vanderbilt University's Department of Biostatistics, through SurvSet."""

from functools import cache

import pandas as pd
from SurvSet.data import SurvLoader

LEAKS = ["fac_sfdm2", "fac_dnr"]
"""Recorded after admission."""
PROGNOSES = ["num_surv2m", "num_surv6m"]
"""An older model's predictions. They are no leak, but no measurement of the patient either."""


@cache
def support2(*, leaks: bool = False) -> tuple[pd.DataFrame, pd.Series]:
    """Features and death within 180 days, both indexed by row id. `leaks` keeps both lists above."""
    table = SurvLoader().load_dataset("support2")["df"]
    table.index = pd.Index(table["pid"].astype(str), name="row_id")
    died = ((table["event"] == 1) & (table["time"] <= 180)).astype(int).rename("y_true")
    return table.drop(columns=["pid", "event", "time", *([] if leaks else LEAKS + PROGNOSES)]), died
