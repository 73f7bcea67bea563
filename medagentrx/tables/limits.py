"""How much input is too much. An environment variable of the same name changes each limit."""

import os
from enum import Enum

from medagentrx.errors import InputError


class Limit(Enum):
    """Each bound on input, with its default."""

    MEDAGENTRX_MAX_ROWS = 20_000_000
    MEDAGENTRX_MAX_TABLE_BYTES = 2 << 30
    MEDAGENTRX_MAX_YAML_BYTES = 1 << 20
    MEDAGENTRX_MAX_YAML_DEPTH = 32

    def current(self) -> int:
        """The limit in force: the environment's value if it has one, else the default."""
        text = os.environ.get(self.name, str(self.value))
        if not text.isdecimal():
            raise InputError(f"{self.name} is {text!r}. Set it to a whole number, or unset it.")
        return int(text)

    def complaint(self, unit: str) -> str:
        """The end of a message about too large an input, which names the variable to raise."""
        return f"is over the limit of {self.current():,} {unit}. If that is intended, raise {self.name}."


ROWS = Limit.MEDAGENTRX_MAX_ROWS
TABLE_BYTES = Limit.MEDAGENTRX_MAX_TABLE_BYTES
YAML_BYTES = Limit.MEDAGENTRX_MAX_YAML_BYTES
YAML_DEPTH = Limit.MEDAGENTRX_MAX_YAML_DEPTH
