"""Tells text from binary data, and finds an encoding that gives the same bytes back."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

SAMPLE_BYTES = 8192
_ONE_BYTE = ("cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874")
LEGACY_ENCODINGS = (*_ONE_BYTE, "iso8859_2", "shift_jis", "cp932", "euc_jp", "gb18030", "big5", "cp949")

WIDE_BOMS = (  # UTF-32 first: its little-endian BOM starts with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# Few files need these patterns, so they are not compiled ahead.
_DECLARATION = rb"coding[:=]\s*[\"']?([-\w.]+)"  # Python, Ruby, Emacs, Vim and XML all fit
_CONTROL_BYTES = rb"[\x00-\x07\x0e-\x19\x1c-\x1f]"
# Western text has a few accents among ASCII letters. Other scripts fill whole words, or put symbols inside them.
_NOT_WESTERN = rb"[\x80-\xff]{4}|[A-Za-z][\x81\x8d\x8f\x90\x9d\xa1-\xac\xaf\xb1\xb3\xb6\xb9\xbe\xbf][a-z]"
_DOUBLE_BYTE_LEAD = rb"(?:[\x81-\x9f][\x40-\xfc]){3}"
STRAY_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Charset:
    encoding: str = "utf-8"
    bom: bytes = b""

    def decode(self, data: bytes) -> str:
        return data[len(self.bom) :].decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        try:
            return self.bom + text.encode(self.encoding, self._errors)
        except UnicodeEncodeError as error:
            error.encoding = self.encoding  # one-byte codecs call themselves "charmap"
            raise

    @property
    def _errors(self) -> str:
        return "surrogateescape" if self.encoding == "utf-8" else "strict"


def detect(data: bytes) -> Charset | None:
    """None for binary data. A wrong guess shows odd letters, but can never alter a byte."""
    for charset in _candidates(data):
        with suppress(ValueError, LookupError):
            text = charset.decode(data)
            if "\0" not in text[:SAMPLE_BYTES] and charset.encode(text) == data:
                return charset
    return None


def _candidates(data: bytes) -> Iterator[Charset]:
    sample = data[:SAMPLE_BYTES]
    yield from (Charset(encoding, bom) for bom, encoding in WIDE_BOMS if data.startswith(bom))
    if b"\0" in sample:
        yield from _utf16_without_bom(sample)
    elif data.startswith(codecs.BOM_UTF8):
        yield Charset(bom=codecs.BOM_UTF8)
    elif _is_mostly_utf8(data):
        yield Charset()
    elif len(re.findall(_CONTROL_BYTES, sample)) * 20 <= len(sample):
        yield from map(Charset, _legacy_guesses(data))


def _utf16_without_bom(sample: bytes) -> Iterator[Charset]:
    for encoding, high_bytes in (("utf-16-le", sample[1::2]), ("utf-16-be", sample[::2])):
        if high_bytes.count(0) * 3 > len(sample):
            text = sample.decode(encoding, "ignore")
            if "\n" in text and not re.search(_CONTROL_BYTES, text.encode()):
                yield Charset(encoding)


def _is_mostly_utf8(data: bytes) -> bool:
    """A few stray bytes do not make a UTF-8 file a legacy one."""
    with suppress(UnicodeDecodeError):
        data.decode()
        return True
    valid = data.decode(errors="ignore")
    strays = len(data) - len(valid.encode())
    return len(valid) - len(valid.encode("ascii", "ignore")) >= 2 * strays


def _legacy_guesses(data: bytes) -> Iterator[str]:
    if declared := re.search(_DECLARATION, b"\n".join(data[:SAMPLE_BYTES].split(b"\n")[:2])):
        with suppress(LookupError):
            yield codecs.lookup(declared[1].decode()).name
    if re.search(_NOT_WESTERN, data) or re.search(_DOUBLE_BYTE_LEAD, data):
        from charset_normalizer import from_bytes  # slow to import

        non_ascii = b"\n".join(line for line in data.split(b"\n") if not line.isascii())
        yield from (match.encoding for match in from_bytes(non_ascii, cp_isolation=list(LEGACY_ENCODINGS)))
    yield "cp1252"
    yield "latin-1"  # decodes any byte
