"""Keeps a configuration's passwords, keys and SNMP communities out of all that is written.

The place of a secret in a line differs with every command, so all that follows a word such as
"password" is masked. That hides some harmless words too.
"""

import re

from fabverify.model.secrets import MASK
from fabverify.switches.config import Line

_SIGN_OF_SECRET = re.compile(
    r"pass(?:w|phrase|key|code)|(?<![a-z])(?:pass|pwd|psk|priv|sha\d*|cak|chap)(?![a-z])|secret"
    r"|key|communit|auth|md5|token|credential|encrypt|licen[sc]e|ssh-(?:rsa|dss|ed)|ecdsa-"
    # A community also follows `rmon event 1 log trap`, and these words of snmpd.conf.
    r"|^(?:pmk|trap|trap2?sink|trapsess|informsink|com2sec6?|createuser)$",
    re.IGNORECASE,
)
# Under these, names themselves can be secrets, as in `snmp-server host ADDRESS COMMUNITY`.
_SNMP = re.compile("snmp", re.IGNORECASE)
_KEYWORD = re.compile(r"[A-Za-z][A-Za-z_-]*\d{0,3}")
# A hash, a key in hex, a line of a PEM block, or a URL with a login, which EOS writes without //.
_OPAQUE = re.compile(r"\$\w{1,6}\$|[0-9A-Fa-f]{16}|[A-Za-z0-9+/=]{32}|[A-Za-z0-9+/]=+$|^[^:]*:.*@")
_LOGIN_OPTIONS = ("-u", "--user")  # in a command that the switch is to run
_JSON_TEXT = re.compile(r'("([^"\n]{1,100})": *)"(?:[^"\\]|\\.)*"')
_HARMLESS = (("aaa", "authentication"), ("aaa", "authorization"))


def masked(line: Line) -> str:
    shown: list[str] = []
    for index, word in enumerate(line):
        if _OPAQUE.search(word) or (shown and shown[-1] in _LOGIN_OPTIONS):
            return " ".join([*shown, MASK])
        is_sign = _SIGN_OF_SECRET.search(word) and (*shown, word) not in _HARMLESS
        if is_sign or (shown and _SNMP.search(shown[-1])):
            if not _KEYWORD.fullmatch(word):  # in -auth=key,VALUE the secret is part of the word
                return " ".join([*shown, MASK])
            return " ".join([*shown, word, MASK] if line[index + 1 :] else [*shown, word])
        shown.append(word)
    return " ".join(shown)


def masked_text(text: str) -> str:
    return "\n".join(masked(tuple(line.split())) for line in text.splitlines())


def masked_json(text: str) -> str:
    """The state of an interface may repeat its settings, such as an OSPF key."""
    return _JSON_TEXT.sub(
        lambda m: f'{m[1]}"{MASK}"' if _SIGN_OF_SECRET.search(m[2]) else m[0], text
    )
