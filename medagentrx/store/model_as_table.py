"""Telling a user who has given a model where a table belongs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from medagentrx.errors import InputError
from medagentrx.models import Model
from medagentrx.tables.reader import Source


@contextmanager
def if_a_model(source: Source, advice: str) -> Iterator[None]:
    """Where a file cannot be read as a table and is a model, say that and `advice` instead."""
    try:
        yield
    except InputError as error:
        if not (isinstance(source, str | os.PathLike) and os.path.isfile(source)):  # noqa: PTH113 (any length)
            raise
        try:
            kind = Model.of(source).format
        except InputError:
            raise error from error.__cause__
        raise InputError(f"{os.fspath(source)} is a model ({kind}). {advice}") from None
