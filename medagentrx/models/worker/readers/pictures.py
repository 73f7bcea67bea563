"""What PNG and JPEG share, by Pillow."""

import io
from typing import Any

import numpy as np

from .contract import Array, Decoded, Unreadable, require_bounded

_ORIENTATION = 0x0112


def opened(content: bytes, kind: str) -> Any:
    """Pillow's image, with only its header read."""
    from PIL import Image

    Image.MAX_IMAGE_PIXELS = None  # the next lines have the bound
    image = Image.open(io.BytesIO(content), formats=[kind])
    require_bounded(image.height, image.width, 3 if image.mode == "P" else len(image.getbands()))
    return image


def is_turned(image: Any) -> bool:
    """Whether its EXIF says that it is stored otherwise than it is shown."""
    return image.getexif().get(_ORIENTATION, 1) in range(2, 9)


def picture(content: bytes, kind: str, indexes: bool = False) -> Decoded:
    """As it is shown. With `indexes`, a palette that starts with black gives its places, not its colours."""
    from PIL import ImageOps

    image = opened(content, kind)
    if kind == "PNG" and content[24] == 16 and content[25] != 0:
        raise Unreadable("has 16-bit colour or alpha, which Pillow would cut to 8 bits. Save it as .npy.")
    if kind == "PNG" and image.n_frames > 1:
        raise Unreadable("is an animation. Save its frames as one .npy or DICOM file.")
    loss = tuple(image.quantization[min(image.quantization)]) if kind == "JPEG" else ()
    if is_turned(image):
        image = ImageOps.exif_transpose(image)
    if image.mode == "CMYK" or (image.mode == "P" and not (indexes and image.getpalette()[:3] == [0, 0, 0])):
        image = image.convert("RGB")
    values = np.asarray(image)
    if image.mode == "1":
        values = (values.view(np.uint8) > 0).astype(np.uint8)
    return Decoded(values, "hwc"[: values.ndim], step=1, loss=loss)


def saved(values: Array, kind: str) -> bytes:
    """A file with those values and nothing else."""
    from PIL import Image

    Image.fromarray(np.ascontiguousarray(values)).save(file := io.BytesIO(), kind)
    return file.getvalue()
