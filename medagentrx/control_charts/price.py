"""What the monitor's answer about one batch gives away, by a chance that is fixed from no label."""

import math

from medagentrx.answers.chance import LEAST


def bits(questions: int, raised: int) -> float:
    """For naming `raised` of so many possible alarms. Silence is expected, and so costs little.

    Given any alarm, each further one halves the chance, and all choices of as many are equally likely.
    """
    if not raised:
        return -math.log2(1 - LEAST) if questions else 0.0
    return raised + math.log2((1 - 0.5**questions) / LEAST) + math.log2(math.comb(questions, raised))
