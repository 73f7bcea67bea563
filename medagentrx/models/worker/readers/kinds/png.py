"""PNG, of 8 bits or of 16 in grey."""

from collections.abc import Sequence

from ..contract import Members, Named, Reader
from ..pictures import is_turned, opened, picture, saved

_MAGIC = b"\x89PNG\r\n\x1a\n"
_NEEDED = (b"IHDR", b"PLTE", b"IDAT")
_END = b"\0\0\0\0IEND\xaeB`\x82"


def _cleaned(members: Members, tags: Sequence[str]) -> Named:
    content = members[0]
    if is_turned(opened(content, "PNG")):
        return [(".png", saved(picture(content, "PNG").values, "PNG"))]
    kept, at = [_MAGIC], len(_MAGIC)
    while (name := content[at + 4 : at + 8]) not in (b"IEND", b""):
        end = at + 12 + int.from_bytes(content[at : at + 4])
        if name in _NEEDED:
            kept.append(content[at:end])
        at = end
    return [(".png", b"".join([*kept, _END]))]


READER = Reader(
    name="png",
    recognises=lambda first: first.startswith(_MAGIC),
    decode=lambda members: picture(members[0], "PNG"),
    cleaned=_cleaned,
    written=lambda made, tags: [saved(made.values, "PNG")],
    needs=("PIL",),
)
