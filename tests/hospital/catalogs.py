"""A SAS catalog with one numeric format. No library writes one, but pyreadstat reads it."""

import struct

import pyreadstat

PAGE = 4096


def write_catalog(path, name, labels):
    """A data set's header with a catalog's signature, an index on page 2, and the format on page 4."""
    header = bytearray(1024)
    header[12:32] = bytes.fromhex("c2ea8163b31411cfbd92080009c7318c181f1011")
    header[32], header[35], header[37], header[39], header[70] = 0x22, 0x22, 1, ord("1"), 20
    header[84:92] = b"SAS FILE"
    header[196:208] = struct.pack("<3I", len(header), PAGE, 4)
    header[216:224] = b"9.0401M0"

    block = bytearray(106)
    block[8:16], block[38:46] = name.encode().ljust(8), struct.pack("<2I", len(labels), len(labels))
    for place, code in enumerate(labels):
        block += struct.pack("<2xH6xI8x", 24, place) + struct.pack(">d", -float(code))
    for label in labels.values():
        block += struct.pack("<8xH", len(label)) + label.encode() + b"\0"

    pages = [bytearray(PAGE) for _ in range(4)]
    pages[1][856:868], pages[1][906] = b"XLSR" + struct.pack("<2I", 4, 16), ord("O")
    pages[3][16 : 32 + len(block)] = struct.pack("<IHH8x", 0, 0, len(block)) + block
    path.write_bytes(b"".join([header, *pages]))
    assert [*pyreadstat.read_sas7bcat(str(path))[1].value_labels.values()] == [labels]
