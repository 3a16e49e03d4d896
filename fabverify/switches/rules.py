"""Lines that a configuration must and must not have. docs/switches.md describes the format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fabverify.model.errors import InputError, Origin
from fabverify.switches.config import Config, Line

FORBID = "forbid:"

_LONGEST_WORD = 8192  # fnmatch takes quadratic time over unclosed brackets


@dataclass(frozen=True, slots=True)
class Rule:
    section: Line  # every section that matches must keep the rule
    line: Line
    forbids: bool


@dataclass(frozen=True, slots=True)
class Breach:
    rule: Rule
    section: Line
    line: Line  # the one that is missing, or the one that was found


def parse_rules(text: str, origin: Origin) -> tuple[Rule, ...]:
    """A line with lines indented under it is a section."""
    written = [
        (len(line) - len(line.lstrip()), tuple(line.split()))
        for line in text.expandtabs().splitlines()
        if line.strip() and not line.lstrip().startswith(("#", "!"))
    ]
    rules = []
    sections: list[tuple[int, Line]] = [(-1, ())]
    for (depth, words), (next_depth, _) in zip(written, [*written[1:], (0, ())], strict=False):
        while sections[-1][0] >= depth:
            sections.pop()
        if max(map(len, words)) > _LONGEST_WORD:
            raise InputError(origin, f"it has a word of more than {_LONGEST_WORD:,} characters")
        forbids = words[0].lower().startswith(FORBID)
        is_section = next_depth > depth
        if forbids:
            words = tuple(" ".join(words)[len(FORBID) :].split())
            if is_section or not words:
                raise InputError(origin, f"{FORBID} takes one line, with nothing indented under it")
        if is_section:
            sections.append((depth, (*sections[-1][1], *words)))
        else:
            rules.append(Rule(sections[-1][1], words, forbids))
    if not rules:
        raise InputError(origin, "it comes out with no rule in it")
    return tuple(rules)


def breaches(rules: Sequence[Rule], config: Config) -> Iterator[Breach]:
    for rule in rules:
        sections = config.matching(rule.section)
        if not sections and not rule.forbids:
            yield Breach(rule, rule.section, rule.line)
        for section, name in sections.items():
            found = section.matching(rule.line)
            if found and rule.forbids:
                yield Breach(rule, name, next(iter(found.values())))
            elif not found and not rule.forbids:
                yield Breach(rule, name, rule.line)
