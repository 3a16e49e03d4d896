"""Keeps passwords and tokens out of everything that is printed or saved."""

import re
from collections.abc import Iterable

MASK = "********"

_SECRET_WORDS = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])pass(?![a-z])|_pwd|secret|token|credential"
    r"|(?:api|access|license)_?key|_key(?![a-z_]))"
)
_SECRET_NAME = re.compile(_SECRET_WORDS, re.IGNORECASE)
# The value may be wrapped in several layers of shell quoting.
_VALUE = r"""(?:['"]+[^'"\n]+['"]|[^\s'"]+)"""
_SECRET_IN_TEXT = re.compile(
    rf"({_SECRET_WORDS}\w{{0,40}}=|--(?:password|token|secret|api-key) +(?!-)){_VALUE}"
    r"|(://[^\s:/@]{0,80}:)[^\s/@]{1,200}(?=@)",
    re.IGNORECASE,
)
# JSON or a Python dict, whose quotes may be escaped.
_SECRET_IN_MAPPING = re.compile(
    rf"""({_SECRET_WORDS}[\w-]{{0,40}}\\?["']: *(\\?["']))(?:(?!\2)(?:\\.|.))+""", re.IGNORECASE
)
_SECRET_AFTER_WORD = re.compile(
    r"""((?:_(?:TOKEN|PASSWORD|SECRET|KEY): +["']?|[Bb]earer +|uthorization: Basic +))[^\s"']+"""
)
# A shorter value would match all over ordinary text.
_SHORTEST_SECRET = 4
# What shell quoting, at any depth, makes of an apostrophe.
_QUOTED_APOSTROPHE = "'[\"']*"


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class Redactor:
    """Masks the values that it was told of, and those that a name gives away.

    These are HF_TOKEN=value, "HF_TOKEN": "value", --password value, Bearer value and user:value@.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        usable = {secret for secret in secrets if len(secret) >= _SHORTEST_SECRET}
        patterns = map(_pattern, sorted(usable, key=len, reverse=True))
        self._known = re.compile("|".join(patterns)) if usable else None

    def __call__(self, text: str) -> str:
        if self._known:
            text = self._known.sub(MASK, text)
        if '":' in text or "':" in text:
            text = _SECRET_IN_MAPPING.sub(rf"\1{MASK}", text)
        text = _SECRET_AFTER_WORD.sub(rf"\1{MASK}", text)
        if "=" not in text and "--" not in text and "@" not in text:
            return text
        return _SECRET_IN_TEXT.sub(lambda match: (match[1] or match[2]) + MASK, text)


def _pattern(secret: str) -> str:
    pattern = _QUOTED_APOSTROPHE.join(map(re.escape, secret.split("'")))
    # Masking a password such as "root" inside --allow-run-as-root would only give it away.
    return rf"(?<![\w-]){pattern}(?![\w-])" if secret.isalpha() and secret.islower() else pattern
