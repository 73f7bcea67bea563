"""A text for each case, such as a language model's answer, which a grader compares with a reference."""

from medagentrx.outcomes.texts import TextTask


class Graded(TextTask):
    """All that it does is in `TextTask`, by which the other packages know it."""

    name = "graded"
