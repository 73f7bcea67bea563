"""How likely a good model is to pass the next formal check. `docs/power.md` gives the assumptions."""

from medagentrx.accounting.ahead import BySize
from medagentrx.power.forecast import forecast
from medagentrx.power.results import Chance, Forecast, Line, Outlook

__all__ = ["BySize", "Chance", "Forecast", "Line", "Outlook", "forecast"]
