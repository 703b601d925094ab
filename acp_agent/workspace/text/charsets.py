"""Turns a user's bytes into text. The agent's own data is plain UTF-8 and does not come through here."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

BOM = "\ufeff"
SAMPLE_BYTES = 8192
# What a file that is not Unicode may be in. Of those that fit equally well, the first is taken.
LEGACY_ENCODINGS = (
    *("cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("latin_1", "iso8859_2", "iso8859_15", "shift_jis", "cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
_GUESSED = ["utf_16", "utf_32", *LEGACY_ENCODINGS]
# A byte that is invalid in a UTF-8 file reads as a private-use character of its own, and is written as that byte again.
_STRAY_BYTES = {0xDC00 + byte: 0x10FD00 + byte for byte in range(0x80, 0x100)}  # from Python's "surrogateescape"
_STAND_INS = {character: byte for byte, character in _STRAY_BYTES.items()}


class Charset(NamedTuple):
    encoding: str = "utf-8"
    bom: bytes = b""
    has_stray_bytes: bool = False

    @property
    def is_unicode(self) -> bool:
        return self.encoding not in LEGACY_ENCODINGS and not self.has_stray_bytes

    @property
    def line_codec(self) -> str:
        """One that finds the line ends, and is the same for versions whose letters were guessed differently."""
        return "utf-8" if self.encoding in LEGACY_ENCODINGS else self.encoding

    def encode(self, text: str) -> bytes:
        if self.has_stray_bytes:
            return self.bom + text.translate(_STAND_INS).encode(errors="surrogateescape")
        try:
            return self.bom + text.encode(self.encoding)
        except UnicodeEncodeError as error:
            error.encoding = self.encoding  # one-byte codecs call themselves "charmap"
            raise


class Decoded(NamedTuple):
    text: str  # without its BOM
    charset: Charset


def decode(data: bytes, *, is_cut: bool = False) -> Decoded | None:
    """None for binary data. With `is_cut`, the data is the start of a file and may end inside a character.

    A whole text always encodes back to the same bytes, so a wrong guess shows odd letters but alters none.
    """
    for charset in _charsets(data):
        with suppress(UnicodeError):
            errors = "surrogateescape" if charset.has_stray_bytes else "strict"
            text = codecs.getincrementaldecoder(charset.encoding)(errors).decode(data, final=not is_cut)
            text = text.translate(_STRAY_BYTES) if charset.has_stray_bytes else text
            if "\0" in text[:SAMPLE_BYTES]:
                return None
            if is_cut or charset.encode(text) == data:
                bom = charset.encode(BOM) if text.startswith(BOM) else b""
                return Decoded(text.removeprefix(BOM), charset._replace(bom=bom))
    return None


def _charsets(data: bytes) -> Iterator[Charset]:
    """The most likely first."""
    yield Charset()  # not left to the library, which takes valid UTF-8 such as "a → b" for a legacy encoding
    # It also rules UTF-8 out for one bad byte. So count valid letters, but none beside an error: those may be chance.
    text = data.decode(errors="replace")
    sound = re.sub(".?\ufffd+.?", "", text)
    if len(sound) - len(sound.encode("ascii", "ignore")) >= text.count("\ufffd"):
        yield Charset(has_stray_bytes=True)
    from charset_normalizer import from_bytes  # slow to import

    # With no threshold, text that looks odd in every encoding is still text. More steps find a lone comment.
    matches = from_bytes(data, cp_isolation=_GUESSED, threshold=float("inf"), steps=64)
    ranked = [(match, min(map(_GUESSED.index, match.could_be_from_charset))) for match in matches]
    ranked.sort(key=lambda pair: pair[1])
    for match, rank in sorted(ranked, key=lambda pair: pair[0]):
        name = _GUESSED[rank]
        # Python's "utf_16" would write this machine's byte order, and not the file's.
        yield Charset(f"{name}_{'le' if data[0] == 0xFF else 'be'}" if match.bom else name)
