"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Inventory = Annotated[
    Path,
    Argument(
        metavar="INVENTORY",
        readable=False,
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
