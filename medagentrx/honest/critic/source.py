"""The text that the critic is shown. It is built from code and settings; nothing is run or fitted."""

import ast
import os
from collections.abc import Mapping
from pathlib import Path

from medagentrx.errors import InputError
from medagentrx.honest.critic.objects import describe, is_estimator
from medagentrx.honest.critic.redaction import bare_code
from medagentrx.plan.document import parse_document, read_document
from medagentrx.tables import limits

MAX_CHARACTERS = 100_000

_SPECS = (".yaml", ".yml")
_AS_WRITTEN = (".r", ".sql")


def source_of(pipeline: object) -> str:
    """`pipeline` is a path, Python source of several lines, a spec, an estimator or a callable."""
    if isinstance(pipeline, str) and "\n" in pipeline:
        text = _python(pipeline, "The pipeline's source")
    elif isinstance(pipeline, str | os.PathLike):
        text = _file(Path(pipeline))
    elif isinstance(pipeline, Mapping) or is_estimator(pipeline) or callable(pipeline):
        text = describe(pipeline)
    else:
        raise InputError(
            f"The critic is sent no data, and cannot review a {type(pipeline).__name__}. "
            "Pass a source file, a spec, an estimator or a function."
        )
    if text.strip() in ("", "pipeline = {}"):
        raise InputError("The pipeline is empty, so there is nothing to review. Check what was passed.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The pipeline has {len(text):,} characters, and the critic takes {MAX_CHARACTERS:,}. "
            "Pass the part that builds the features and fits the model."
        )
    # Servers read `<|im_end|>` and its kin as the end of a turn, even inside a message.
    return text.replace("<|", "< |").encode(errors="replace").decode()


def _file(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in (".py", *_SPECS, *_AS_WRITTEN):
        raise InputError(
            f"{path!s:.200} may hold data, which the critic is never sent. Pass a .py, .R, .sql or .yaml "
            "file. Export a notebook as a script first, as its outputs can hold rows."
        )
    data = read_document(path, InputError)
    if len(data) > limits.YAML_BYTES.current():  # the rest was not read, and the leak may be there
        raise InputError(f"{path} {limits.YAML_BYTES.complaint('bytes')}")
    if suffix == ".py":
        return _python(data, str(path))
    if suffix in _SPECS:
        spec = parse_document(data, str(path), InputError).data
        if not isinstance(spec, Mapping):
            raise InputError(f"{path} is not a spec. Write it as a mapping of keys to values.")
        return describe(spec)
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _python(source: str | bytes, name: str) -> str:
    try:
        tree = ast.parse(source)
        calls = any(isinstance(node, ast.Call) for node in ast.walk(tree))
        text = bare_code(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} is not valid Python ({error}). Mend it first.") from None
    if not calls:  # rows of numbers are valid Python too
        raise InputError(f"{name} calls nothing, so it is not a pipeline. Pass the code that fits the model.")
    return text
