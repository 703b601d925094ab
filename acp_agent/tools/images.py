"""Checks an image and scales it down. One that a provider refuses would fail every later request."""

import base64
import io
import logging

from acp_agent.image_types import IMAGE_TYPES, MAX_IMAGE_BYTES, image_type
from acp_agent.loop import messages

log = logging.getLogger(__name__)

MAX_SIDE = 2000  # Anthropic's limit in a request with many images; other providers scale to about this themselves
MAX_PIXELS = 120_000_000  # decoding takes up to four bytes for each


def decode_base64(text: str) -> bytes:
    """Accepts wrapped lines, missing padding, the URL-safe alphabet and a `data:` prefix. Raises ValueError."""
    compact = "".join(text.rpartition("base64,")[2].split()).rstrip("=")
    try:
        return base64.b64decode(compact.replace("-", "+").replace("_", "/") + "=" * (-len(compact) % 4), validate=True)
    except ValueError as error:
        raise ValueError("its data is not base64") from error


def image_or_note(data: bytes, claimed_type: str) -> messages.Content:
    """The image, scaled down if need be, or a note that says why it is left out. A large image blocks."""
    kind = image_type(data) or claimed_type.lower()
    if kind not in IMAGE_TYPES or not data:
        why = "only PNG, JPEG, GIF and WebP work"
        return messages.Text(f"[An image ({claimed_type}, {len(data):,} bytes) is left out: {why}.]")
    try:
        data, _ = fit_image(data)
    except ValueError as error:
        return messages.Text(f"[An image of {len(data):,} bytes is left out: {error}.]")
    return messages.Image(base64.b64encode(data).decode(), image_type(data) or kind)


def fit_image(data: bytes) -> tuple[bytes, str]:
    """The image within the limits, and a remark if that changed it. Blocks. Raises ValueError if it cannot be done."""
    from PIL import Image, ImageOps  # slow to import

    def encode(image: Image.Image, kind: str) -> bytes:
        image.save(encoded := io.BytesIO(), kind, quality=85)
        return encoded.getvalue()

    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")) as original:
            width, height = original.size
            if len(data) <= MAX_IMAGE_BYTES and max(width, height) <= MAX_SIDE:
                return data, ""
            if width * height > MAX_PIXELS:
                raise Image.DecompressionBombError
            is_photo = original.format in ("JPEG", "MPO")
            original.draft(None, (MAX_SIDE, MAX_SIDE))
            image = ImageOps.exif_transpose(original)
            if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion would clip to white
                image = image.point(lambda value: value / 256)
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    except Image.DecompressionBombError as error:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise many kinds of error for damaged data
        log.info("An image could not be decoded: %r", error)
        if len(data) <= MAX_IMAGE_BYTES:
            return data, ""
        raise ValueError(f"it cannot be decoded to scale it down, and the limit is {MAX_IMAGE_BYTES:,}") from error
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    # PNG keeps the text in a screenshot sharp. At this size, a JPEG always fits.
    if is_photo or len(data := encode(image, "PNG")) > MAX_IMAGE_BYTES:
        flat = Image.new("RGB", image.size, "white")
        flat.paste(image, mask=image if image.mode == "RGBA" else None)
        data = encode(flat, "JPEG")
    is_scaled = sorted(image.size) != sorted((width, height))
    return data, f"scaled down from {width}x{height} to {image.width}x{image.height}" if is_scaled else "compressed"
