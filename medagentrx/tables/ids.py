"""Telling that two ids are one, after the tools that carried them have rewritten either."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medagentrx.stats.arrays import Bools, Ints
from medagentrx.tables import dates
from medagentrx.tables.columns import Text
from medagentrx.tables.spelling import folded
from medagentrx.tables.table import may_hold
from medagentrx.tables.values import without_exponents

_DIGITS = "0123456789"
_AS_ZEROS = str.maketrans(_DIGITS, "0" * len(_DIGITS))
_MOST_SHAPES = 200
_MOST_TOKENS = 8
_SAMPLE = 1000
_FEWEST_ROUNDED = 8
_INT64_DIGITS = 18
_DIGIT, _SMALL, _CAPITAL, _HYPHEN, _OTHER = 1, 2, 4, 8, 16
_KINDS = bytes(
    _DIGIT * each.isdigit() + _SMALL * each.islower() + _CAPITAL * each.isupper() + _HYPHEN * (each == b"-")
    or _OTHER
    for each in (bytes([code]) for code in range(256))
)
"""The kind of each byte."""
_NOTATIONS = r"^\+?[0-9]{1,40}([.,][0-9]{0,40})?[eE][-+]?0?[01]?[0-9]$|^[1-9][0-9]{0,2}(\.[0-9]{3})+$"
_PREFIX = re.compile(r"([A-Za-z][A-Za-z _-]*)?")


def _replaced(text: Text, *steps: tuple[str, str]) -> Text:
    for pattern, replacement in steps:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _stems(ids: Text) -> pa.DictionaryArray:
    return pc.dictionary_encode(pc.ascii_rtrim(ids, _DIGITS))


def _is_numbered(stems: Text) -> bool:
    """Whether each id is a plain prefix and then a number, as most are."""
    return len(stems) <= _MOST_SHAPES and all(map(_PREFIX.fullmatch, stems.to_pylist()))


def _tidied(ids: Text) -> Text:
    """Without case, the marks of Python's bytes, an exponent, a final `.0` or commas in a number."""
    if _is_numbered(_stems(ids).dictionary):
        return pc.ascii_lower(ids)
    ids = folded(ids)
    if may_hold(ids, b"'\""):
        ids = _replaced(ids, (r"""^(?:b|=)?['"](.*?)['"]?$""", r"\1"))
    if may_hold(ids, b"+.,"):
        ids = _replaced(without_exponents(ids), (r"\.0+$|,00?$|,([0-9]{3})", r"\1"))
    return ids


def loosely(ids: Text) -> Text:
    """Ids without what tools add or lose: all of `_tidied`, punctuation, and each number's leading zeros.

    Two patients who differ only so are taken for one. That can refuse a clean model, where the
    opposite choice could pass a leaked one. Two numbers stay apart: `1-23` is not `12-3`.
    """
    ids = _tidied(ids)
    if _is_numbered((stems := _stems(ids)).dictionary):  # the same result, several times as fast
        letters = _replaced(stems.dictionary, ("[ _-]", "")).take(stems.indices)
        numbers = pc.ascii_ltrim(ids, "".join(set("".join(stems.dictionary.to_pylist()))))
        short = pc.ascii_ltrim(numbers, "0")
        short = pc.if_else(pc.and_(pc.equal(short, ""), pc.not_equal(numbers, "")), "0", short)
        return pc.binary_join_element_wise(letters, short, pa.scalar("", ids.type))
    return _replaced(
        ids, (r"[^\pL0-9]+", "_"), (r"_?(\pL)_?|^_|_$", r"\1"), (r"(^|[^0-9])0+([0-9])", r"\1\2")
    )


def written_out(ids: Text) -> Text:
    """Each id that may be a whole number in another notation, such as `3e3` or `3.000`, as its digits.

    A time that names its zone becomes that moment in UTC. Either guess may be wrong, so compare the ids as
    they were written too.
    """
    if dates.look_like_dates(ids):
        return dates.in_utc(ids)
    if not may_hold(ids, b"eE."):
        return ids

    def digits(id: str) -> str:
        if "e" not in id.lower():
            return id.replace(".", "")
        number = Decimal(id.replace(",", "."))
        return str(int(number)) if number == int(number) else id

    found = pc.match_substring_regex(ids, _NOTATIONS).fill_null(False)
    return pc.replace_with_mask(ids, found, pa.array(map(digits, ids.filter(found).to_pylist()), ids.type))


def _among(keys: Text, others: Text) -> Bools:
    if len(others) > 2 * len(keys):  # a value costs far more to put in a set than to look up
        others = others.filter(pc.is_in(others, value_set=keys))
    return np.asarray(pc.is_in(keys, value_set=others))


class Ids:
    """A column of ids, with the forms in which it is compared. Each is worked out once."""

    def __init__(self, text: Text) -> None:
        self.text = text

    @cached_property
    def rewritten(self) -> "Ids | None":
        """The ids as `written_out` gives them, or None if that changes none."""
        return None if (text := written_out(self.text)).equals(self.text) else Ids(text)

    @cached_property
    def _stencil(self) -> tuple[int, ...] | None:
        """If each place of all ids holds one kind of character, or digits and small letters: those kinds."""
        lengths = pc.min_max(pc.binary_length(self.text)).as_py()
        if self.text.null_count or lengths["min"] != lengths["max"] or not lengths["max"]:
            return None
        stored = pa.concat_arrays([self.text]).buffers()[2][: len(self.text) * lengths["max"]]
        cells = np.frombuffer(stored.to_pybytes().translate(_KINDS), np.uint8).reshape(len(self.text), -1)
        found = tuple(np.bitwise_or.reduce(cells, axis=0).tolist())
        return found if set(found) <= {_DIGIT, _SMALL, _CAPITAL, _HYPHEN, _DIGIT | _SMALL} else None

    @cached_property
    def _serial(self) -> tuple[str, Ints] | None:
        """If all ids are one prefix and then a number: that prefix, and the numbers."""
        if self.text.null_count or not len(self.text):
            return None
        prefix = self.text[0].as_py().rstrip(_DIGITS)
        if not (_PREFIX.fullmatch(prefix) and pc.all(pc.starts_with(self.text, prefix)).as_py()):
            return None
        digits = pc.binary_replace_slice(self.text, 0, len(prefix), "") if prefix else self.text
        short = pc.max(pc.binary_length(digits)).as_py() <= _INT64_DIGITS
        if not (short and pc.all(pc.ascii_is_decimal(digits)).as_py()):
            return None
        return prefix, np.asarray(digits.cast(pa.int64()))

    @cached_property
    def _rising(self) -> Ints:
        assert self._serial is not None
        return np.sort(self._serial[1])

    def _numbers_beside(self, other: "Ids") -> tuple[Ints, Ints] | None:
        """The numbers of both columns, if the ids differ in nothing else."""
        if other._serial is None or self._serial is None or self._serial[0] != other._serial[0]:
            return None
        return self._serial[1], other._serial[1]

    def _has_stencil_of(self, other: "Ids") -> bool:
        return other._stencil is not None and self._stencil == other._stencil

    @cached_property
    def _keys(self) -> Text:
        return loosely(self.text)

    @cached_property
    def _run_together(self) -> Text:
        """`123-45-6789` as `123456789`. Null for an id with one number, or a short decimal."""
        parted = pc.match_substring(self._keys, "_")
        if not pc.any(parted).as_py():
            return pa.nulls(len(self.text), self.text.type)
        parted = pc.and_not(parted, pc.match_substring_regex(self.text, r"^[0-9]+\.[0-9]{1,2}$"))
        joined = loosely(_replaced(_tidied(self.text), (r"[^\pL0-9]+", "")))
        return pc.if_else(parted, joined, None)

    @cached_property
    def _dates(self) -> Text | None:
        """Raises `dates.Ambiguous`."""
        return dates.as_iso(self.text) if dates.look_like_dates(self.text) else None

    def among(self, other: "Ids") -> Bools:
        """Which of these are also in `other`, however either is written."""
        if numbers := self._numbers_beside(other):
            # Most manifests share no id, and sorted numbers show that in a fraction of the time.
            ours, theirs = self._rising, other._rising
            shared = ours[theirs.take(theirs.searchsorted(ours), mode="clip") == ours]
            return np.isin(numbers[0], shared) if len(shared) else np.zeros(len(ours), dtype=np.bool_)
        if other._dates is not None and self._dates is not None:
            return _among(self._dates, other._dates.drop_null()) | _among(self._keys, other._keys)
        if self._has_stencil_of(other):
            return _among(self.text, other.text)
        joined = _among(self._run_together, other._keys.drop_null())
        return joined | _among(self._keys, pa.concat_arrays([other._keys, other._run_together.drop_null()]))

    @cached_property
    def _shapes(self) -> dict[tuple[str, ...], Bools]:
        """The words and numbers (`#`) that ids are made of, and which ids are made so."""
        tidy = _tidied(self.text).fill_null("")
        stems = _stems(tidy)
        shapes = pc.dictionary_encode(_replaced(stems.dictionary, ("[0-9]+", "#")))
        if len(shapes.dictionary) > _MOST_SHAPES:
            return {}
        codes, found = np.asarray(shapes.indices.take(stems.indices)), dict[tuple[str, ...], Bools]()
        numbered = np.asarray(pc.ascii_is_decimal(pc.utf8_slice_codeunits(tidy, -1)))
        for code, shape in enumerate(shapes.dictionary.to_pylist()):
            for ending, rows in (("#", numbered), ("", ~numbered)):
                if (rows := rows & (codes == code)).any():
                    tokens = tuple(re.findall(r"[^\W\d_]+|#", shape + ending))
                    found[tokens] = found.get(tokens, False) | rows
        return found

    def _cores(self, other: "Ids") -> Iterator[tuple[Bools, Text]]:
        """Ids of a shape that `other` lacks, without the fixed prefix or suffix that makes it so."""
        for tokens, rows in self._shapes.items():
            if tokens in other._shapes or len(tokens) > _MOST_TOKENS:
                continue
            for start, end in combinations(range(len(tokens) + 1), 2):
                if "#" in tokens[start:end] and tokens[start:end] in other._shapes:
                    before, core, after = (
                        "".join(r"[^\pL0-9]*" + ("[0-9]+" if each == "#" else each) for each in part)
                        for part in (tokens[:start], tokens[start:end], tokens[end:])
                    )
                    after = after.replace("*", "+", 1)  # `7a` and `7b` are often two patients, or two eyes
                    pattern = rf"^(?P<before>{before})(?P<core>{core})(?P<after>{after})[^\pL0-9]*$"
                    parts = pc.extract_regex(_tidied(self.text.filter(rows)), pattern)
                    ends = (pc.count_distinct(parts.field(name)).as_py() for name in ("before", "after"))
                    if parts.null_count < len(parts) and max(ends) <= 2:
                        yield rows, loosely(parts.field("core"))

    def but_for_an_affix(self, other: "Ids") -> Bools:
        """Which of these are in `other` but for a prefix or a suffix of either, as `MRN-7` is `7`."""
        found = np.zeros(len(self.text), dtype=np.bool_)
        if not (self._numbers_beside(other) or self._has_stencil_of(other)):
            for rows, cores in self._cores(other):
                found[rows] |= _among(cores, other._keys)
            for _, cores in other._cores(self):
                found |= _among(self._keys, cores)
        return found

    @cached_property
    def _sample(self) -> list[str]:
        known = self.text.drop_null()
        return list(_tidied(known[:: max(len(known) // _SAMPLE, 1)]).to_pylist())

    @cached_property
    def kinds(self) -> set[str]:
        """What they are, in words: dates, numbers, names, hashes of some length, or else codes."""
        if self._serial is not None and not self._serial[0]:
            return {"numbers"}
        if dates.look_like_dates(self.text):
            return {"dates"}
        found = set()
        for each in {each.translate(_AS_ZEROS) for each in self._sample}:  # few differ in more than digits
            if each.isdecimal():
                found.add("numbers")
            elif re.fullmatch(r"[0-9a-f]{16,}", bare := each.replace("-", "")) and not bare.isdecimal():
                found.add(f"hashes of {len(bare)} digits")
            else:
                found.add("codes" if re.search("[0-9]", each) else "names")
        return found

    def could_match(self, other: "Ids") -> bool:
        """False where the two columns hold different kinds of thing, so that no match proves nothing."""
        if self._numbers_beside(other) or self._has_stencil_of(other):
            return True
        ours, theirs = self.kinds, other.kinds
        beside_codes = (ours if "codes" in theirs else set()) | (theirs if "codes" in ours else set())
        return not (ours and theirs) or bool(ours & theirs or beside_codes & {"numbers", "names"})

    @cached_property
    def _long_numbers(self) -> list[int]:
        """Those of a sample that have enough digits to lose any."""
        if self._serial is not None:
            prefix, numbers = self._serial
            return [] if prefix else list(numbers[:: max(len(numbers) // _SAMPLE, 1)].tolist())
        if self._stencil is not None and {_SMALL, _CAPITAL, _DIGIT | _SMALL} & set(self._stencil[:1]):
            return []
        return [int(each) for each in self._sample if each.isdecimal() and 6 < len(each) < 39]

    def rounded_from(self, least: int) -> bool | None:
        """Whether all the numbers from `least` up look rounded. None if there are too few to tell."""
        if len(long := [each for each in self._long_numbers if each >= least]) < _FEWEST_ROUNDED:
            return None
        single, double = 2**24 <= least < 2**53, least >= 2**53
        return all(
            each % 10 == 0
            or (single and int(np.float32(each)) == each)
            or (double and int(float(each)) == each)
            for each in long
        )

    def lost_digits(self, other: "Ids") -> bool:
        """Whether a float or a spreadsheet has rounded these, but not `other`."""
        limits = (10**6, 2**24, 10**15, 2**53)
        return any(self.rounded_from(least) and other.rounded_from(least) is False for least in limits)
