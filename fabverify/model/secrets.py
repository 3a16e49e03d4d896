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
# Each of those patterns stays on one line, and needs one of these signs and one of these words.
_ANY_SIGN = re.compile(r"[=:]|--|[Bb]earer")
_HINTS = (b"pass", b"_pwd", b"secret", b"token", b"credential", b"key", b"bearer", b"basic", b"://")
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
        if not _ANY_SIGN.search(text):
            return text
        # Searching for the words is a hundred times quicker than matching the patterns.
        data, pieces, done = text.encode(errors="surrogatepass"), [], 0
        for start, end in _lines_with_hints(data):
            line = _masked(data[start:end].decode(errors="surrogatepass"))
            pieces += [data[done:start], line.encode(errors="surrogatepass")]
            done = end
        return b"".join([*pieces, data[done:]]).decode(errors="surrogatepass") if pieces else text


def _lines_with_hints(data: bytes) -> list[tuple[int, int]]:
    lowered, lines = data.lower() + b"\n", set()
    for hint in _HINTS:
        end = 0
        while (at := lowered.find(hint, end)) >= 0:
            end = lowered.index(b"\n", at)
            lines.add((lowered.rfind(b"\n", 0, at) + 1, end))
    return sorted(lines)


def _masked(line: str) -> str:
    line = _SECRET_IN_MAPPING.sub(rf"\1{MASK}", line)
    line = _SECRET_AFTER_WORD.sub(rf"\1{MASK}", line)
    return _SECRET_IN_TEXT.sub(lambda match: (match[1] or match[2]) + MASK, line)


def _pattern(secret: str) -> str:
    pattern = _QUOTED_APOSTROPHE.join(map(re.escape, secret.split("'")))
    # Masking a password such as "root" inside --allow-run-as-root would only give it away.
    return rf"(?<![\w-]){pattern}(?![\w-])" if secret.isalpha() and secret.islower() else pattern
