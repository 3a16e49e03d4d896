"""Makes sense of a switch's replies. A switch refuses in words, and often still exits 0."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from fabverify.model.text import excerpt, printable
from fabverify.remote.script import Reply
from fabverify.switches.config import Config
from fabverify.switches.masking import masked, masked_json, masked_text
from fabverify.switches.ports import Adapter, SwitchPort
from fabverify.switches.systems import System

CONFIG, VERSION = "config", "version"

_PAGER = re.compile(r"--More--|---\(more|^lines \d+-\d+ *$", re.MULTILINE)
_REFUSAL = re.compile(
    r"^ *(?:% ?[A-Z].*|(?:[Ee]rror|Usage): .*|[Ss]yntax error.*|unknown command.*"
    r"|[Pp]ermission denied.*)",
    re.MULTILINE,
)
_REFUSED_WITHIN = 5  # lines; further down, such a line is part of a banner


def text_of(reply: Reply | None) -> str:
    """Raises ValueError, with nothing secret in it, unless the switch did as it was asked."""
    if reply is None or reply.status is None:
        raise ValueError("no whole reply came")
    text = printable(reply.output)
    if _PAGER.search(text):
        raise ValueError("the reply stopped at a pager; turn paging off for this account")
    if "/* ACCESS-DENIED */" in text:
        raise ValueError("this account may not see all of it")
    first_lines = text.strip().split("\n", _REFUSED_WITHIN)[:_REFUSED_WITHIN]
    if refusal := _REFUSAL.search("\n".join(first_lines)):
        raise ValueError(f"the switch said: {excerpt(masked_text(refusal[0]))}")
    if reply.status:
        raise ValueError(f"the command ended with status {reply.status}")
    if not text.strip():
        raise ValueError("the reply is empty")
    return text


def parse_version(system: System, reply: Reply | None) -> str:
    if not (found := re.search(system.version_pattern, text_of(reply), re.MULTILINE)):
        raise ValueError(f"the reply is not that of {system.name}")
    return found[1]


def parse_config(system: System, reply: Reply | None) -> Config:
    text = text_of(reply)
    if not re.search(system.config_pattern, text, re.MULTILINE):
        raise ValueError(f"the reply is not a whole {system.name} configuration")
    return Config.of(system.config_lines(text))


def parse_ports(
    adapter: Adapter, replies: Mapping[str, Reply], config: Config
) -> dict[str, SwitchPort]:
    texts = {}
    for name, command in adapter.commands.items():
        try:
            texts[name] = text_of(replies.get(name))
        except ValueError as error:
            raise ValueError(f"`{command}`: {error}") from None
    for name in adapter.optional:
        with suppress(ValueError):
            texts[name] = text_of(replies.get(name))
    try:
        ports = adapter.parse(texts, config)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"a reply has an unknown form ({error!r})") from None
    if not ports:
        raise ValueError("the switch lists no port")
    return {port.name: port for port in ports}


def without_secrets(replies: Mapping[str, Reply], config: Config | None) -> dict[str, Reply]:
    def output(name: str) -> str:
        return fit_to_save(config) if name == CONFIG else masked_json(replies[name].output)

    return {name: replace(reply, output=output(name)) for name, reply in replies.items()}


def fit_to_save(config: Config | None) -> str:
    """Secrets can be found only in what was understood, so nothing else is kept."""
    if config is None:
        return "(withheld: it could not be searched for secrets)"
    return "\n".join(dict.fromkeys(map(masked, config.lines())))
