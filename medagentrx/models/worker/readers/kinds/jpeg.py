"""JPEG."""

import re
from collections.abc import Sequence

from ..contract import Members, Named, Reader
from ..pictures import is_turned, opened, picture, saved

# Inside a scan, 0xFF is followed by 0 or by a restart.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_SCAN, _END, _JFIF, _ADOBE = 0xDA, 0xD9, 0xE0, 0xEE
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_PLAIN_ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0"


def _cleaned(members: Members, tags: Sequence[str]) -> Named:
    """The compressed pixels are copied, since to compress them again would change them."""
    content = members[0]
    if is_turned(opened(content, "JPEG")):  # libraries differ on whether they heed that
        return [(".png", saved(picture(content, "JPEG").values, "PNG"))]
    kept, at, scanning = [content[:2]], 2, False
    while found := _MARKER.search(content, at):
        start, marker = found.start(), found[0][1]
        if scanning:
            kept.append(content[at:start])
        if marker == _END:
            break
        at, scanning = start + 2 + int.from_bytes(content[start + 2 : start + 4]), marker == _SCAN
        segment = content[start:at]
        if marker < _JFIF:
            kept.append(segment)
        # These two say how the colours are coded.
        elif marker == _JFIF and segment[4:9] == b"JFIF\0":
            kept.append(_PLAIN_JFIF)
        elif marker == _ADOBE and segment[4:9] == b"Adobe":
            kept.append(_PLAIN_ADOBE + segment[15:16])
    return [(".jpg", b"".join([*kept, b"\xff\xd9"]))]


READER = Reader(
    name="jpeg",
    recognises=lambda first: first.startswith(b"\xff\xd8\xff"),
    decode=lambda members: picture(members[0], "JPEG"),
    cleaned=_cleaned,
    written=lambda made, tags: [saved(made.values, "JPEG")],
    needs=("PIL",),
)
