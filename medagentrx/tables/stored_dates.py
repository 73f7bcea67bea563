"""SAS, SPSS and Stata store a date as a count from some day. Only its display format says that it is one.

A duration, or a time of day, stays the number that is stored: seconds, or milliseconds in Stata.
"""

import re

import numpy as np
import pyarrow as pa

_SAS_DATES = (
    "DATE|DAY|DOWNAME|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|JULDAY|JULIAN|MONNAME|MONTH|MONYY|QTRR?|"
    "WEEKDAT[EX]|WEEKDAY|WEEK[UVW]|WORDDAT[EX]|YEAR|YYMON|YYWEEK[UVW]|(IS|[BE])8601DA|NLDATE[A-Z]*|"
    "[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO"
)
_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(IS|[BE])8601(D[NTXZ]|LX)|NLDATM[A-Z]*|"
    "[A-Z]{3}DFDT"
)
_WIDTH = "[0-9.]*"
_SAS = (
    (f"(?i:{_SAS_DATES}){_WIDTH}", "1960-01-01", "D", 1),
    (f"(?i:{_SAS_MOMENTS}){_WIDTH}", "1960-01-01", "us", 10**6),
)
_FORMATS = {
    "read_sas7bdat": _SAS,
    "read_xport": _SAS,
    "read_sav": (
        (f"([AEJS]?DATE|MOYR|QYR|WKYR){_WIDTH}", "1582-10-14", "D", 1 / 86_400),
        (f"(DATETIME|YMDHMS){_WIDTH}", "1582-10-14", "us", 10**6),
    ),
    "read_dta": (
        ("%-?t?d.*", "1960-01-01", "D", 1),
        ("%-?t[cC](?![Hh][Hh][^DdNnYy]*$).*", "1960-01-01", "us", 1000),
        ("%-?tw.*", "1960-01-01", "W", 1),
        ("%-?tm.*", "1960-01-01", "M", 1),
        ("%-?tq.*", "1960-01-01", "M", 3),
        ("%-?th.*", "1960-01-01", "M", 6),
    ),
}
"""For each reader: a format, its first day, a unit of NumPy's, and how many make one count."""
_STATA_WEEKS = 52


def as_dates(column: pa.Array, reader: str, shown: str) -> pa.Array:
    """The column as dates if its format is `shown` as one, and else as it is. A period is its first day."""
    found = next((each for each in _FORMATS[reader] if re.fullmatch(each[0], shown)), None)
    if found is None or pa.types.is_string(column.type):
        return column
    _, first, unit, scale = found
    stored = np.asarray(column.cast(pa.float64()).to_numpy(zero_copy_only=False))
    whole, part = np.divmod(np.nan_to_num(stored), 1)
    # A float cannot hold the microseconds since 1582, so whole counts are scaled as integers.
    counts = (
        pa.array(whole if unit == "us" else np.floor((whole * scale).round(6))).cast(pa.int64()).to_numpy()
    )
    if unit == "us":
        micros = counts * int(scale) + (part * scale).round().astype(np.int64)
        return pa.array(np.datetime64(first, "us") + micros, mask=np.isnan(stored))
    if unit == "W":  # each year has 52, of which the last is longer
        years, weeks = np.divmod(counts, _STATA_WEEKS)
        days = (np.datetime64(first).astype("datetime64[Y]") + years).astype("datetime64[D]") + 7 * weeks
    else:
        days = (np.datetime64(first).astype(f"datetime64[{unit}]") + counts).astype("datetime64[D]")
    return pa.array(days, mask=np.isnan(stored))
