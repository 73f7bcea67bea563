"""Records to JSON and back, and entries that do not fit the format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pytest

from ledger_store import VerificationError
from ledger_store.entry import Entry
from medagentrx.criteria.measurement import Severity
from medagentrx.protocol import codec, stored_format
from medagentrx.protocol.codec import Layouts, from_json, to_json
from medagentrx.protocol.records import Recovery
from medagentrx.protocol.stored_format import KINDS, body_of, record_of
from tests.protocol.books import measurement


@dataclass(frozen=True)
class Part:
    count: int


@dataclass(frozen=True)
class Whole:
    part: Part
    job: Literal["look", "check"] = "look"
    shares: tuple[float, ...] | None = None
    named: Mapping[str, Part] = field(default_factory=dict)
    severity: Severity = Severity.LOW
    free: Any = None


def test_a_record_comes_back_as_it_went_and_may_lack_what_has_a_default():
    whole = Whole(Part(1), "check", (0.5, 1), {"a": Part(2)}, Severity.BLOCKER, {"any": ["thing"]})
    assert from_json(Whole, to_json(whole)) == whole
    assert from_json(Whole, {"part": {"count": 1}, "unknown": 0}) == Whole(Part(1))


def test_a_layout_renames_keys_and_a_class_may_write_itself():
    layouts = Layouts({Part: {"n": "count"}}, {})
    assert to_json([Part(1)], layouts) == [{"n": 1}]
    assert from_json(Part, {"n": 1}, layouts) == Part(1)
    assert to_json(measurement(1))["passed"] is True


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"part": {}}, "part.count is missing"),
        ({"part": {"count": True}}, "part.count is bool, not int"),
        ({"part": {"count": 1.0}}, "part.count is float, not int"),
        ({"part": None}, "part is NoneType, not dict"),
        ({"job": "peek"}, "job is none of look, check"),
        ({"shares": ["1"]}, "shares is str, not float"),
        ({"shares": {}}, "shares is dict, not list"),
        ({"named": []}, "named is list, not dict"),
        ({"severity": "DIRE"}, "severity 'DIRE' is not"),
    ],
)
def test_what_does_not_fit_is_named(changes, why):
    with pytest.raises(ValueError, match=why):
        from_json(Whole, {"part": {"count": 1}} | changes)


@pytest.mark.parametrize(
    ("kind", "why"), [("newer", "does not know"), ("pin", "its field inputs is missing")]
)
def test_an_entry_that_does_not_fit_is_located(kind, why):
    with pytest.raises(VerificationError, match=why) as caught:
        record_of(Entry(b"", "", {"seq": 3, "kind": kind}))
    assert caught.value.seq == 3


def test_an_entry_names_the_method_that_wrote_it():
    assert body_of(Recovery(1, None)) == {"method": 4, "unsigned": 1, "fragment": None}


def test_a_field_that_the_format_does_not_list_is_a_fault(monkeypatch):
    monkeypatch.setitem(stored_format.KEYS, Recovery, "unsigned")
    with pytest.raises(TypeError, match="Recovery"):
        stored_format._layout(Recovery)


def test_the_kinds_of_entry_keep_their_stored_names():
    names = "open plan proposal addition update retraction erasure rollback disclosure monitor pin refusal "
    names += "preflight run reservation look check approval decline report baseline nomination key recovery"
    assert [*KINDS] == [*names.split(), "restoration"]


def test_no_value_is_coerced_to_its_type():
    with pytest.raises(ValueError, match="int"):
        codec._decoder.__wrapped__(int, None)(1.9)
