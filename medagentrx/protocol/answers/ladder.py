"""The Ladder's answer (Blum and Hardt 2015): whether a candidate beats the best so far, as one bit."""

from medagentrx.protocol.answers.noise import NoiseKey
from medagentrx.protocol.answers.thresholdout import Answer, Draws, Noise


def is_ahead(slack: float, noise: Noise | None, key: NoiseKey, look: int) -> tuple[Answer, Draws | None]:
    """`slack` is the lead in SEs. It needs no step, since the price of the bit is what protects a release."""
    if noise is None:
        return Answer("exact", slack > 0, "exact"), None
    draw = key.laplace(look, "answer", noise.scale)
    return Answer("thresholdout", slack + draw > 0, "holdout"), Draws(answer=draw)
