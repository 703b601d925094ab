"""Cuts a text to a length, or gives a short name that stands for it."""


def shorten(text: str, length: int) -> str:
    """The text on one line of at most `length` characters."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


def whole_words(text: str, length: int) -> str:
    """Like `shorten`, for a text that is masked only later: half a secret would not be recognized."""
    line = " ".join(text.split())
    return line if len(line) <= length else line[:length].rpartition(" ")[0] + "…"


def abridge(text: str, max_characters: int) -> str:
    """The text without its middle."""
    if len(text) <= max_characters:
        return text
    half = (max_characters - 5) // 2
    return f"{text[:half]} […] {text[-half:]}"


def first_bytes(text: str, max_bytes: int) -> str:
    """The longest start of the text that fits in UTF-8."""
    return text.encode(errors="replace")[: max(0, max_bytes)].decode(errors="ignore")


def first_lines(text: str, max_bytes: int) -> str:
    """The whole lines that fit, or the start of the first line if that does not."""
    start = first_bytes(text, max_bytes)
    return start.rpartition("\n")[0] or start


def as_many_as_fit(names: list[str], length: int) -> str:
    """The names with commas, in about `length` characters. Those that are left out are counted."""
    text = ", ".join(names)
    if len(text) <= length:
        return text
    kept = text[: max(0, length - 20)].split(", ")[:-1]
    return ", ".join([*kept, f"and {len(names) - len(kept):,} more"])


def short_hash(text: str, length: int = 32) -> str:
    """Stored files are named by it, so it must never change."""
    from hashlib import sha256  # the launch does not need it

    return sha256(text.encode(errors="backslashreplace")).hexdigest()[:length]
