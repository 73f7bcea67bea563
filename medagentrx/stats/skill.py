"""How much one set of scores improves on another, on a scale that binary and regression tasks share."""

from dataclasses import replace

import numpy as np

from medagentrx.stats.arrays import Floats, Ints
from medagentrx.stats.estimate import Estimate, NotEstimable, mean


def improvement(
    y: Floats, scores: Floats, baseline: Floats | float, clusters: Ints | None = None
) -> Estimate:
    """The share of the baseline's squared error that the scores remove: `1 - MSE / baseline's MSE`.

    Against the mean of `y` this is R squared, or the Brier skill score. The SE is the delta method's.
    """
    ours, theirs = (y - scores) ** 2, (y - baseline) ** 2
    unit = float(theirs.mean())
    # The mean of equal labels can differ from them in the last bit, which is no error to improve on.
    if unit <= 1e-28 * float(np.mean(y**2)):
        raise NotEstimable("the baseline makes no error, as when all labels are equal")
    ratio = float(ours.mean()) / unit
    if not np.isfinite(ratio):
        raise NotEstimable("the squared errors overflow")
    return replace(mean((ratio * theirs - ours) / unit, clusters), value=1 - ratio)
