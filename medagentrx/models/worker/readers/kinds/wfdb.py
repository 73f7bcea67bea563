"""A WFDB record: its header, and then each signal file that the header names. By the `wfdb` library."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..contract import STEM, Array, Decoded, Members, Named, Reader, Unreadable, require_bounded

_HEADER_BYTES = 1 << 20
_RECORD = re.compile(r"[-\w.]+(/\d+)?[ \t]+\d+([ \t]+[\d.].*)?", re.ASCII)
_NAME = re.compile(r"\w[-\w.]*", re.ASCII)


def _lines(header: bytes) -> list[str]:
    """Without the comments, which often hold the diagnosis."""
    lines = (line.strip() for line in header[:_HEADER_BYTES].decode("ascii", "ignore").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _recognises(first: bytes) -> bool:
    return b"\0" not in first[:1000] and len(lines := _lines(first)) > 1 and bool(_RECORD.fullmatch(lines[0]))


def _companions(header: bytes) -> list[str]:
    record, *signals = _lines(header)
    if "/" in record.split()[0]:
        raise Unreadable("is a record of several segments. Give a segment, or join them in one record.")
    names = list(dict.fromkeys(line.split()[0] for line in signals))
    if not all(map(_NAME.fullmatch, names)):
        raise Unreadable("names a signal file that does not lie beside it. Give only plain names.")
    return names


def _record(members: Members) -> Any:
    """With its digital values. The library reads only from a folder, so they lie in one for a moment."""
    import wfdb

    names = {name: f"s{place}.dat" for place, name in enumerate(_companions(members[0]))}
    record, *signals = (line.split(None, 1) for line in _lines(members[0]))
    lines = [f"r {record[1]}", *(f"{names[name]} {rest}" for name, rest in signals)]
    fields = record[1].split()
    require_bounded(int(fields[2]) or 1 if len(fields) > 2 else 1, int(fields[0]))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "r.hea").write_text("\n".join(lines) + "\n")
        for name, content in zip(names.values(), members[1:], strict=True):
            Path(folder, name).write_bytes(content)
        found = wfdb.rdrecord(f"{folder}/r", physical=False)
    require_bounded(*found.d_signal.shape)
    if set(found.samps_per_frame) != {1}:
        raise Unreadable("has signals at several rates. Save them at one rate.")
    return found


def _decode(members: Members) -> Decoded:
    record = _record(members)
    channels = tuple(
        f"{name or ''} ({unit})" for name, unit in zip(record.sig_name, record.units, strict=True)
    )
    values = record.dac().astype(np.float32)
    return Decoded(values, "tc", (1 / record.fs,), channels=channels, step=1 / min(map(abs, record.adc_gain)))


def _members(digital: Array, gaps: Array, rate: float, signals: Sequence[tuple[str, str]]) -> list[bytes]:
    """Each of `signals` is a gain with its baseline and unit, and a name."""
    bits = 16 if abs(digital[~gaps]).max(initial=0) < 1 << 15 else 32
    digital = np.where(gaps, -(1 << bits - 1), digital.astype(np.int64))
    lines = [f"{STEM} {len(signals)} {np.format_float_positional(rate, trim='-')} {len(digital)}"]
    for (gain, name), values in zip(signals, digital.T, strict=True):
        checksum = (values.sum() + 32768) % 65536 - 32768
        lines.append(f"{STEM}.dat {bits} {gain} {bits} 0 {values[0]} {checksum} 0 {name}".strip())
    return ["\n".join([*lines, ""]).encode(), digital.astype(f"<i{bits // 8}").tobytes()]


def _cleaned(members: Members, tags: Sequence[str]) -> Named:
    record = _record(members)
    signals = zip(record.adc_gain, record.baseline, record.units, record.sig_name, strict=True)
    told = [(f"{gain}({baseline})/{unit}", name or "") for gain, baseline, unit, name in signals]
    header, data = _members(record.d_signal, np.isnan(record.dac()), record.fs, told)
    return [(".hea", header), (".dat", data)]


def _written(made: Decoded, tags: Sequence[str]) -> list[bytes]:
    gain = 30_000 / (float(abs(made.values).max()) or 1)
    channels = made.channels or [f"signal{place} (mV)" for place in range(made.shape[1])]
    told = [
        (f"{gain}(0)/{unit[:-1]}", name) for name, _, unit in (each.rpartition(" (") for each in channels)
    ]
    digital = np.rint(made.values * gain)
    return _members(digital, np.isnan(digital), round(1 / made.spacing[0], 6), told)


READER = Reader(
    name="wfdb",
    recognises=_recognises,
    decode=_decode,
    cleaned=_cleaned,
    written=_written,
    needs=("wfdb",),
    extra="signals",
    companions=_companions,
)
