"""fabverify apply"""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, echo

from fabverify.cli import options as shared
from fabverify.model.errors import InputError, Origin
from fabverify.runner.options import DEFAULT_FORKS, RunOptions


def apply(
    inventory: shared.Inventory,
    playbook: Annotated[
        str, Option("--playbook", "-p", metavar="NAME", help="bringup, or a file.")
    ] = "bringup",
    check: Annotated[
        bool, Option("--check", "-C", help="Show the changes, and make none.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Make the changes without asking.")] = False,
    diff: Annotated[bool, Option("--diff", "-D", hidden=True)] = True,  # Ansible's; always on here
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Where the evidence goes. [default: fabverify-runs/apply-TIME]",
        ),
    ] = None,
    limit: shared.Limit = None,
    tags: shared.Tags = None,
    skip_tags: shared.SkipTags = None,
    extra_vars: shared.ExtraVars = None,
    forks: shared.Forks = DEFAULT_FORKS,
    user: shared.User = None,
    private_key: shared.PrivateKey = None,
    ask_pass: shared.AskPass = False,
    timeout: shared.Timeout = None,
    accept_new_host_keys: shared.AcceptNewHostKeys = False,
    become: shared.Become = False,
    ask_become_pass: shared.AskBecomePass = False,
    list_hosts: Annotated[
        bool, Option("--list-hosts", help="Print the nodes that could be changed, and stop.")
    ] = False,
) -> None:
    """Bring nodes up: memlock, nccl.conf, modules, services. Shows the diff and asks first."""
    from fabverify.bringup.outcome import Proposal
    from fabverify.bringup.summary import outcome_lines, proposal_lines
    from fabverify.cli.terminal import Screen, TerminalProgress
    from fabverify.runner.agenda import make_agenda
    from fabverify.runner.apply import apply as apply_playbook

    options = RunOptions(
        inventory=inventory,
        playbook=playbook,
        output=output,
        limit=limit,
        tags=shared.tags_in(tags),
        skip_tags=shared.tags_in(skip_tags),
        extra_vars=tuple(extra_vars or ()),
        forks=forks,
        user=user,
        private_key=private_key,
        password=shared.ask_password("SSH", "--ask-pass") if ask_pass else None,
        timeout=timeout,
        accept_new_host_keys=accept_new_host_keys,
        become=become or ask_become_pass,
        become_password=shared.ask_password("BECOME", "--ask-become-pass")
        if ask_become_pass
        else None,
    )
    if list_hosts:
        echo("\n".join(make_agenda(options).plan.nodes))
        return
    screen = Screen()

    def approve(proposal: Proposal) -> bool:
        screen.show(proposal_lines(proposal))
        return not check and (yes or not proposal.edits or _agrees())

    outcome, folder = apply_playbook(options, TerminalProgress(), approve)
    if not outcome.is_approved:
        echo("Nothing was changed.")
    elif lines := list(outcome_lines(outcome)):
        screen.show(lines)
        echo(f"Evidence: {folder}/evidence/")
    raise Exit(outcome.exit_code(is_dry_run=check))


def _agrees() -> bool:
    try:
        return input("Make these changes? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        echo()
        raise InputError(Origin("apply"), "there is nobody to ask; give --yes or --check") from None
