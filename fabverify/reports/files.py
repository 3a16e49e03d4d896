"""Writes a file so that a reader sees the old one or the new one, never a part."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fabverify.model.errors import InputError, Origin


def replace_file(path: Path, pieces: Iterable[str]) -> None:
    # Renaming over a device such as /dev/stdout would destroy it.
    is_special = path.exists() and not path.is_file()
    final = path if is_special else path.resolve()
    draft = final if is_special else final.with_name(f".{final.name}.{os.getpid()}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="replace") as file:
                file.writelines(pieces)
            if not is_special:
                draft.replace(final)
        finally:
            if not is_special:
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(Origin(str(path)), f"cannot write it: {error.strerror}") from None


def replace_report(path: Path, pieces: Iterable[str]) -> None:
    """On a full disk, no report is better than last night's green one."""
    try:
        replace_file(path, pieces)
    except InputError:
        with suppress(OSError):
            if path.is_file():
                path.resolve().unlink()
        raise
