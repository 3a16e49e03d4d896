"""Arguments and options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from fabverify.model.record import FailOn


def _not_empty(text: str) -> Path:
    """An unset shell variable would otherwise mean this folder, whose programs would be run."""
    if not text:
        raise BadParameter("it is empty")
    return Path(text)


Inventory = Annotated[
    Path,
    Argument(
        metavar="INVENTORY",
        parser=_not_empty,
        help="An Ansible inventory, or hosts: 'gpu[1-4]', a,b or a,",
    ),
]
Playbook = Annotated[
    str,
    Option("--playbook", "-p", metavar="NAME", help="acceptance, nightly, preflight, or a file."),
]
Output = Annotated[
    Path | None,
    Option(
        "--output", "-o", metavar="DIR", help="Where reports go. [default: fabverify-runs/TIME]"
    ),
]
Limit = Annotated[
    str | None,
    Option("--limit", "-l", metavar="PATTERN", help="Only these hosts, such as 'gpu[001-004]'."),
]
ExtraVars = Annotated[
    list[str] | None,
    Option("--extra-vars", "-e", metavar="VARS", help="NAME=VALUE, YAML, JSON or @FILE."),
]
Verbose = Annotated[
    int, Option("--verbose", "-v", count=True, show_default=False, help="Show every finding.")
]


class Failing(str, Enum):
    ANY = "any"
    NEW = "new"

    def given(self, history: Path | None) -> FailOn:
        """Its value, once it is known to fit the --history that was given."""
        if self is Failing.NEW and history is None:
            raise BadParameter("it needs --history, to know what is new", param_hint="--fail-on")
        return self.value


HistoryFile = Annotated[
    Path | None,
    Option(
        "--history",
        metavar="FILE",
        readable=False,
        help="Compare with the runs in this file, and add this one.",
    ),
]
FailOnOption = Annotated[
    Failing, Option("--fail-on", help="With new, known findings do not decide the exit code.")
]
