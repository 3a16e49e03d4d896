"""The flags that `run`, `apply` and `init` have in common with Ansible, in two groups."""

from collections.abc import Callable
from dataclasses import replace
from getpass import getpass
from typing import Annotated

from typer import Option

from fabverify.cli.options import ExtraVars, Limit
from fabverify.model.errors import InputError, Origin
from fabverify.model.text import words_in
from fabverify.runner.options import DEFAULT_FORKS, RunOptions

# A group, once its flags are bound. Calling it asks for any password.
Flags = Callable[[RunOptions], RunOptions]


def login_flags(
    options: RunOptions,
    /,
    limit: Limit = None,
    extra_vars: ExtraVars = None,
    forks: Annotated[
        int, Option("--forks", "-f", min=1, metavar="N", help="Logins at a time.")
    ] = DEFAULT_FORKS,
    user: Annotated[
        str | None, Option("--user", "-u", metavar="NAME", help="Log in as this user.")
    ] = None,
    private_key: Annotated[
        str | None, Option("--private-key", "--key-file", metavar="FILE", help="Log in with it.")
    ] = None,
    ask_pass: Annotated[bool, Option("--ask-pass", "-k", help="Ask for the SSH password.")] = False,
    timeout: Annotated[
        float | None,
        Option("--timeout", "-T", metavar="SECONDS", help="For connecting. [default: 10]"),
    ] = None,
    accept_new_host_keys: Annotated[
        bool,
        Option("--accept-new-host-keys", help="Trust and save unknown keys; never changed ones."),
    ] = False,
) -> RunOptions:
    return replace(
        options,
        limit=limit,
        extra_vars=tuple(extra_vars or ()),
        forks=forks,
        user=user,
        private_key=private_key,
        password=_ask("SSH", "--ask-pass") if ask_pass else None,
        timeout=timeout,
        accept_new_host_keys=accept_new_host_keys,
    )


def task_flags(
    options: RunOptions,
    /,
    tags: Annotated[
        list[str] | None, Option("--tags", "-t", metavar="TAGS", help="Only tasks with these tags.")
    ] = None,
    skip_tags: Annotated[
        list[str] | None, Option(metavar="TAGS", help="No tasks with these tags.")
    ] = None,
    become: Annotated[bool, Option("--become", "-b", help="Use sudo for what needs root.")] = False,
    ask_become_pass: Annotated[
        bool, Option("--ask-become-pass", "-K", help="Ask for sudo's password. Implies -b.")
    ] = False,
) -> RunOptions:
    return replace(
        options,
        tags=frozenset(words_in(tags or ())),
        skip_tags=frozenset(words_in(skip_tags or ())),
        become=become or ask_become_pass,
        become_password=_ask("BECOME", "--ask-become-pass") if ask_become_pass else None,
    )


def _ask(kind: str, flag: str) -> str:
    try:
        return getpass(f"{kind} password: ")
    except EOFError:
        raise InputError(Origin(flag), "there is no terminal to ask on") from None
