"""How likely a good model is to pass the next formal check.

`docs/guides/custodian/power.md` says how to use it.

What is simulated:

- The rows. Without a release set, the very rows that the check would read. With one, or with `rows`, rows or
  whole clusters drawn with replacement from those that answer looks; the sealed rows then give only their
  number. If a class has under 100 rows there, the sealed rows are used instead, with the previous model's
  scores and no candidate's.
- The equal model is a Gaussian copula of the previous scores within each class (for regression, each band of
  the label). It keeps their distribution, each subgroup's standing, and their likeness within a cluster. The
  two models differ by as much in every subgroup, so they correlate less in one where the scores spread less.
  Each horizon or label gets its own; horizons share their noise. For multiclass, a share of the rows take
  the chances of another row of their class, and one correlation serves all subgroups.
- The better model adds one new, independent predictor by Bayes' rule. Its gain in AUROC is on each endpoint
  or, for multiclass, in their mean, and by default at most half the way to 1.
- For a bound on ECE, the previous model's miscalibration is first shrunk to what chance does not explain.
- Enough events is interpolated on a ladder of sizes, and given to two figures. It is the size from which the
  chance stays at the target, because the chance can dip when a small subgroup starts to be tested.
"""

from medagentrx.power.forecast import forecast
from medagentrx.power.results import Chance, Forecast, ForecastLine, Outlook
from medagentrx.protocol.later_stages import BySize

__all__ = ["BySize", "Chance", "Forecast", "ForecastLine", "Outlook", "forecast"]
