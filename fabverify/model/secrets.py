"""Keeps passwords and tokens out of everything that is printed or saved."""

import re
from collections.abc import Iterable

MASK = "********"

_SECRET_WORDS = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pass(?![a-z])|secret|token|credential"
    r"|(?:api|access|license)_?key|private_key(?!_file))"
)
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
# The value may be wrapped in several layers of shell quoting.
_ASSIGNMENT = re.compile(
    rf"""({_SECRET_WORDS}\w{{0,40}}=)(?:['"]+[^'"\n]+['"]|[^\s'"]+)""", re.IGNORECASE
)
# A shorter value would match all over ordinary text.
_SHORTEST_SECRET = 4


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Redactor:
    """Masks the values that it was told of, and anything written like HF_TOKEN=value."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        usable = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
        longest_first = sorted(usable, key=len, reverse=True)
        self._known = re.compile("|".join(map(re.escape, longest_first))) if usable else None

    def __call__(self, text: str) -> str:
        if self._known:
            text = self._known.sub(MASK, text)
        return _ASSIGNMENT.sub(rf"\1{MASK}", text) if "=" in text else text
