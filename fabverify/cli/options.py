"""Arguments and options that several commands share."""

from getpass import getpass
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from fabverify.model.errors import InputError, Origin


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
Tags = Annotated[
    list[str] | None, Option("--tags", "-t", metavar="TAGS", help="Only tasks with these tags.")
]
SkipTags = Annotated[list[str] | None, Option(metavar="TAGS", help="No tasks with these tags.")]
Forks = Annotated[int, Option("--forks", "-f", min=1, metavar="N", help="Logins at a time.")]
User = Annotated[str | None, Option("--user", "-u", metavar="NAME", help="Log in as this user.")]
PrivateKey = Annotated[
    str | None, Option("--private-key", "--key-file", metavar="FILE", help="Log in with it.")
]
AskPass = Annotated[bool, Option("--ask-pass", "-k", help="Ask for the SSH password.")]
Timeout = Annotated[
    float | None, Option("--timeout", "-T", metavar="SECONDS", help="For connecting. [default: 10]")
]
AcceptNewHostKeys = Annotated[
    bool, Option("--accept-new-host-keys", help="Trust and save unknown keys; never changed ones.")
]
Become = Annotated[bool, Option("--become", "-b", help="Use sudo for what needs root.")]
AskBecomePass = Annotated[
    bool, Option("--ask-become-pass", "-K", help="Ask for sudo's password. Implies -b.")
]


def tags_in(arguments: list[str] | None) -> frozenset[str]:
    return frozenset(" ".join(arguments or ()).replace(",", " ").split())


def ask_password(kind: str, flag: str) -> str:
    try:
        return getpass(f"{kind} password: ")
    except EOFError:
        raise InputError(Origin(flag), "there is no terminal to ask on") from None
