"""The image types that every provider accepts, recognized by their first bytes."""

import re

MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the lowest limit among providers
IMAGE_TYPES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,1000}\x00",  # a text may begin with these letters too
    "image/webp": rb"RIFF.{4}WEBP",
}


def image_type(data: bytes) -> str | None:
    return next((kind for kind, opening in IMAGE_TYPES.items() if re.match(opening, data, re.DOTALL)), None)
