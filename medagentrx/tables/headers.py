"""What a column's name says about whether it names a person."""

import re

from medagentrx.tables.table import loose

_WHOSE = (
    "(patient|pat|pt|subject|person|member|mother|father|nextofkin|kin|guardian|doctor|physician|surgeon)?s?"
)
_NUMBER = "(id|no|nr|nbr|num|number|#)"
PERSONAL = re.compile(
    f"{_WHOSE}("
    "(first|last|full|given|family|middle|maiden|sur|fore|f|l|vor|nach)?names?|name(first|last)|(pre)?nom|initials|"
    f"(mrn|ssn|bsn|cpr|nhi|npi|personnummer|passport){_NUMBER}?|"
    "(medicalrecord|medrec|socialsecurity|nhs|chi|national(insurance|id)?|insurance|policy|account|chart|"
    f"medicare|medicaid|healthcard|(drivers?)?licen[cs]e){_NUMBER}|"
    f"(home|work|mobile|cell)?((tele)?phone|fax){_NUMBER}?|mobile{_NUMBER}|e?mail(address)?|"
    "(home|street|postal|ip)?address(line)?[0-9]?|street|(zip|post(al)?)code|"
    "dob|dateofbirth|birth(date|day|datetime|dt)|brthdtc?"
    ")"
)
"""What is the same outside the study, so that it leads to the person."""
_AN_ID = re.compile(
    r"(?i:(.*[ ._-])?id|pid|u?subjid|(patient|pat|pt|subject|person)[ ._-]?(id|no|nr|nbr|num|number|key))"
)


def is_named_as_an_id(header: str) -> bool:
    """Whether a column's name says that it names a person, or one of their records."""
    return bool(_AN_ID.fullmatch(header) or PERSONAL.fullmatch(loose(header)))


def names_one_person(header: str) -> bool:
    """Whether two rows that share this column are, by its name, likely to be one patient's."""
    return bool(
        re.fullmatch(f"(patient|pat|pt|full)name|ssn|(medicalrecord|socialsecurity){_NUMBER}", loose(header))
    )


def numbers_patients(header: str) -> bool:
    """Whether a column's name says that each of its values is one patient's, and no other's."""
    whose = "patient|pat|pt|subject|person|medicalrecord|socialsecurity|nhs"
    return bool(re.fullmatch(f"(mrn|ssn|pid|u?subjid){_NUMBER}?|({whose})({_NUMBER}|key)", loose(header)))
