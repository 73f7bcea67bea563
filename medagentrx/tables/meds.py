"""Label tables of the Medical Event Data Standard, in which a subject and a time together name a row."""

import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.tables.columns import Text
from medagentrx.tables.table import Table
from medagentrx.tables.types import read_as_text
from medagentrx.tables.values import ids_of, refuse_rows, written

SUBJECT, TIME = "subject_id", "prediction_time"
ROW_ID = f"{SUBJECT}@{TIME}"
"""What a plan calls such ids. No table has a column of this name."""
_COLUMNS = {
    "y_true": ("boolean_value", "float_value", "integer_value", "categorical_value"),
    "y_score": ("predicted_boolean_probability",),
}


def is_meds(table: Table) -> bool:
    """Whether it has a subject and a time."""
    return SUBJECT in table and TIME in table


def names_for(table: Table, role: str) -> list[str]:
    """What a MEDS table offers for a role. Many tools write all four kinds of label, and fill only one."""
    if not is_meds(table):
        return []
    if role == "row_id":
        return [ROW_ID]
    present = (name for name in _COLUMNS.get(role, ()) if name in table)
    return [name for name in present if written(table, name).null_count < table.rows]


def row_ids(table: Table) -> Text:
    """Such as `17@2024-12-31T23:59:59`, however the table spells the time."""
    moments = read_as_text(table, TIME, "date", strict=True)
    refuse_rows(table, TIME, moments.is_null(), "is missing", "Fill it in from the source.")
    found = pc.extract_regex(written(table, TIME), r":[0-9]{2}:[0-9]{2}(?P<fraction>\.[0-9]*[1-9])")
    parts = "@", pc.replace_substring(moments, " ", "T"), pc.struct_field(found, "fraction").fill_null(""), ""
    texts = (pa.scalar(each, pa.large_string()) if isinstance(each, str) else each for each in parts)
    return pc.binary_join_element_wise(ids_of(table, SUBJECT), *texts)
