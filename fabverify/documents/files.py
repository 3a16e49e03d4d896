"""Reads a text file however it was saved."""

import codecs
import os
from pathlib import Path

from fabverify.model.errors import InputError, Origin
from fabverify.model.units import MIB, format_size

MAX_FILE_BYTES = 32 * MIB


def user_path(text: str) -> Path:
    """With ~ expanded. Unlike pathlib's way, an unknown ~user stays, and is then not found."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte order mark; any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(Origin(str(path)), f"cannot read it: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(Origin(str(path)), f"larger than {format_size(MAX_FILE_BYTES)}")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(Origin(str(path), line), "not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
