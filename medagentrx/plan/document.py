"""Strict YAML, checked against a JSON Schema, with a line number for every complaint.

PyYAML's own typing reads `1e-3` as text, `no` as false, `010` as 8 and `1.10` as 1.1, and keeps the
last of two equal keys. So it only parses here, and the values are built from its events.
"""

import difflib
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from jsonschema import Draft202012Validator, ValidationError, validators

from medagentrx.tables import limits

Place: TypeAlias = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_WHOLE = re.compile(r"[-+]?([0-9]{1,30}|[0-9]{1,3}(_[0-9]{3}){1,9})")
_DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TYPES = {
    "object": "a mapping of keys to values",
    "array": "a list, such as [a, b]",
    "string": "text",
    "integer": "a whole number",
    "number": "a number, such as 0.02",
    "boolean": "true or false",
    "null": "empty",
}
_MOST_ERRORS = 100


def _unique_items(validator: Any, wanted: bool, found: Any, schema: Any) -> Iterator[ValidationError]:
    """In linear time. jsonschema's own compares every pair in a list that it cannot sort."""
    if wanted and isinstance(found, list):
        for item, count in Counter(map(repr, found)).items():
            if count > 1:
                yield ValidationError(item)


_Validator = validators.extend(Draft202012Validator, {"uniqueItems": _unique_items})  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class Document:
    """Parsed YAML or a mapping. `spellings` holds how each unquoted value was written."""

    name: str
    error: type[Exception]
    data: Any
    lines: Mapping[Place, int]
    spellings: Mapping[Place, str]

    def complain(self, place: Place, message: str) -> Exception:
        """The error to raise about the value at `place`, with the file, the line and the key."""
        known = next((place[:n] for n in range(len(place), -1, -1) if place[:n] in self.lines), None)
        line = "" if known is None else f", line {self.lines[known]}"
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
        return self.error(f"{self.name}{line}: {f'`{key}` ' if key else ''}{message}")

    def checked(self, schema: Mapping[str, Any], at: Place = (), without: Sequence[str] = ()) -> Any:
        """The value at `at`, once it fits `schema`. Where text is due, `1.10` stays as it was written."""
        value = self.data
        for part in at:
            value = value[part]
        if without:
            value = {key: item for key, item in value.items() if key not in without}
        value = self._as_written(value, schema, schema, at)
        errors = islice(_Validator(schema).iter_errors(value), _MOST_ERRORS)
        # A misspelt key also shows as a missing one, and the misspelling is the better message.
        worst = min(errors, key=lambda error: error.validator != "additionalProperties", default=None)
        if worst is not None:
            place, message = _explain(worst)
            raise self.complain((*at, *place), message)
        return value

    def _as_written(self, value: Any, schema: Any, root: Mapping[str, Any], place: Place) -> Any:
        if not isinstance(schema, Mapping):
            return value
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
        if isinstance(value, dict):
            known, rest = schema.get("properties", {}), schema.get("additionalProperties")
            return {k: self._as_written(v, known.get(k, rest), root, (*place, k)) for k, v in value.items()}
        if isinstance(value, list):
            return [self._as_written(v, schema.get("items"), root, (*place, i)) for i, v in enumerate(value)]
        if schema.get("type") in ("string", ["string", "null"]) and value is not None:
            return self.spellings.get(place, value)
        if schema.get("type") == "integer" and isinstance(value, float) and value.is_integer():
            return int(value)
        return value


def nearest(word: object, known: Sequence[Any]) -> str:
    """A sentence that offers the closest of `known`, or all of them."""
    names = [str(name) for name in known]
    close = difflib.get_close_matches(str(word), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from: {', '.join(names) or 'nothing'}."


def _explain(error: ValidationError) -> tuple[Place, str]:
    place = tuple(error.absolute_path)
    found: Any = error.instance
    rule: Any = error.validator_value
    schema: Any = error.schema
    shown = "empty" if found is None else f"{found!r:.60}"
    match error.validator:
        case "additionalProperties":
            known = list(schema.get("properties", ()))
            key = next(key for key in found if key not in known)
            return (*place, key), f"is not a known key. {nearest(key, known)}"
        case "required":
            key = next(key for key in rule if key not in found)
            meaning = schema.get("properties", {}).get(key, {}).get("description", "")
            first_paragraph = meaning.partition("\n\n")[0]
            return (*place, key), f"is missing. Add it. {first_paragraph}".strip()
        case "enum":
            return place, f"cannot be {shown}. {nearest(found, rule)}"
        case "type":
            wanted = " or ".join(_TYPES[name] for name in ([rule] if isinstance(rule, str) else rule))
            return place, f"must be {wanted}, but is {shown}."
        case "pattern":
            return place, f"must be {schema.get('title', rule)}, but is {shown}."
        case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
            words = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "above"}
            return place, f"must be {words.get(str(error.validator), 'below')} {rule}, but is {shown}."
        case "uniqueItems":
            return place, f"lists {error.message:.60} twice. Keep one."
        case "minItems" | "maxItems":
            limit = "least" if error.validator == "minItems" else "most"
            return place, f"must list at {limit} {rule}, but lists {len(found)}."
        case "maxLength":
            return place, f"is too long. Keep it to {rule} characters."
    return place, f"is not valid: {error.message[:200]}."


def read_document(path: Path, error: type[Exception]) -> bytes:
    """The bytes of a YAML file: enough of them to show that it is over the limit, and no more."""
    try:
        with path.open("rb") as file:
            return file.read(limits.YAML_BYTES.current() + 1)
    except (OSError, ValueError) as cause:
        why = getattr(cause, "strerror", None) or cause
        raise error(f"Cannot read {path} ({why}). Check the path.") from cause


def parse_document(raw: bytes, name: str, error: type[Exception]) -> Document:
    """Read YAML within the limits. Any fault is raised as `error`, under the file's `name`."""
    if len(raw) > limits.YAML_BYTES.current():
        raise error(f"{name} {limits.YAML_BYTES.complaint('bytes')}")
    try:
        builder = _Builder(raw.decode("utf-8-sig"), name, error)
        return Document(name, error, builder.document(), builder.lines, builder.spellings)
    except (UnicodeDecodeError, yaml.reader.ReaderError):
        raise error(f"{name} is not plain UTF-8 text. Save it again with the encoding UTF-8.") from None
    except yaml.MarkedYAMLError as cause:
        line = f", line {cause.problem_mark.line + 1}" if cause.problem_mark else ""
        raise error(
            f"{name}{line}: this is not valid YAML ({cause.problem}). "
            "Indent with spaces, close each bracket, and quote text that holds `: ` or `#`."
        ) from None


class _Builder:
    """Values from parser events. An alias plays its anchor's events again, against the size limit."""

    def __init__(self, text: str, name: str, error: type[Exception]) -> None:
        self.lines: dict[Place, int] = {}
        self.spellings: dict[Place, str] = {}
        self._name, self._error = name, error
        self._parsed = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._room = limits.YAML_BYTES.current()
        self._max_depth = limits.YAML_DEPTH.current()
        self._events = self._without_aliases()

    def _refuse(self, event: Any, message: str) -> Exception:
        return self._error(f"{self._name}, line {event.start_mark.line + 1}: {message}")

    def _without_aliases(self) -> Iterator[Any]:
        seen: list[Any] = []
        anchors: dict[str, slice] = {}
        opened: list[tuple[str | None, int]] = []
        for parsed in self._parsed:
            events = [parsed]
            if isinstance(parsed, yaml.AliasEvent):
                if parsed.anchor not in anchors:
                    raise self._refuse(parsed, f"`*{parsed.anchor}` names no finished anchor above it.")
                events = seen[anchors[parsed.anchor]]
                self._room -= sum(8 + len(getattr(event, "value", "")) for event in events)
                if self._room < 0:
                    complaint = limits.YAML_BYTES.complaint("bytes")
                    raise self._refuse(parsed, f"with its aliases written out, the file {complaint}")
            elif isinstance(parsed, yaml.NodeEvent):
                opened.append((parsed.anchor, len(seen)))
            seen += events
            if isinstance(parsed, yaml.ScalarEvent | yaml.CollectionEndEvent):
                anchor, start = opened.pop()
                if anchor:
                    anchors[anchor] = slice(start, len(seen))
            yield from events

    def document(self) -> Any:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            raise self._error(f"{self._name} is empty. Write its keys, one `key: value` to a line.")
        value = self._value(next(self._events), ())
        next(self._events)
        if not isinstance(after := next(self._events), yaml.StreamEndEvent):
            raise self._refuse(after, "a second document starts here. Remove the `---` and keep one.")
        return value

    def _value(self, event: Any, place: Place) -> Any:
        self.lines.setdefault(place, event.start_mark.line + 1)
        if len(place) > self._max_depth:
            raise self._refuse(event, f"the nesting {limits.YAML_DEPTH.complaint('levels')}")
        if event.tag is not None:
            raise self._refuse(event, f"the tag `{event.tag}` is not allowed. Remove it, or quote the text.")
        if isinstance(event, yaml.ScalarEvent):
            if event.style:
                return event.value
            self.spellings[place] = event.value
            return _typed(event.value)
        if isinstance(event, yaml.SequenceStartEvent):
            items: list[Any] = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                items.append(self._value(item, (*place, len(items))))
            return items
        mapping: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._refuse(key, "a key must be plain text.")
            inner = (*place, key.value)
            if key.value in mapping:
                raise self._refuse(
                    key, f"`{key.value}` is already set on line {self.lines[inner]}. Keep one."
                )
            self.lines[inner] = key.start_mark.line + 1  # type: ignore[union-attr]
            mapping[key.value] = self._value(next(self._events), inner)
        return mapping


def _typed(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _WHOLE.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text
