"""fabverify demo"""

import time
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option, echo

from fabverify.cli.options import Failing, FailOnOption, HistoryFile, Output, Playbook, Verbose
from fabverify.cli.run import run_and_report
from fabverify.demo.faults import KINDS, default_faults, default_roce_faults, parse_fault
from fabverify.model.text import counted
from fabverify.runner.options import RunOptions
from fabverify.runner.signals import Interrupted, Signals

_MAX_NODES = 512


class Fabric(str, Enum):
    ib = "ib"
    roce = "roce"


def demo(
    nodes: Annotated[int, Option(min=1, max=_MAX_NODES, metavar="N", help="How many nodes.")] = 8,
    fabric: Annotated[
        Fabric | None,
        Option(case_sensitive=False, help="InfiniBand, the default, or RoCE with its switches."),
    ] = None,
    healthy: Annotated[bool, Option("--healthy", help="Plant no faults.")] = False,
    fault: Annotated[
        list[str] | None,
        Option(metavar="KIND:HOST[:ITEM]", help="Plant this instead of the default faults."),
    ] = None,
    list_faults: Annotated[bool, Option("--list-faults", help="List the kinds of fault.")] = False,
    seed: Annotated[int, Option(metavar="N", help="For the noise in the figures.")] = 0,
    playbook: Playbook = "acceptance",
    output: Output = None,
    history: HistoryFile = None,
    fail_on: FailOnOption = Failing.ANY,
    serve: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write DIR/inventory.yml and stay up for other commands."),
    ] = None,
    verbose: Verbose = 0,
) -> None:
    """Start a simulated cluster and run against it. Needs no GPU and no root."""
    if list_faults:
        _list_faults()
        return
    if healthy and fault:
        raise BadParameter("--healthy and --fault exclude each other")
    failing = fail_on.given(history)
    from fabverify.demo.cluster import host_names, simulated_cluster

    hosts = host_names(nodes)
    faults = [parse_fault(text, hosts) for text in fault or ()]
    of_roce = [planted.kind for planted in faults if KINDS[planted.kind].needs_roce]
    if of_roce and fabric == Fabric.ib:
        raise BadParameter(f"{of_roce[0]} needs --fabric roce")
    fabric = fabric or (Fabric.roce if of_roce else Fabric.ib)
    if not (healthy or faults):
        faults = default_faults(hosts) if fabric == Fabric.ib else default_roce_faults(hosts)
    echo(f"SIMULATED cluster of {counted(nodes, 'node')}, {counted(len(faults), 'planted fault')}")
    for planted in faults:
        echo(f"  {planted}")
    served = serve / "inventory.yml" if serve else None
    try:
        with (
            Signals() as signals,
            simulated_cluster(hosts, faults, seed, served, fabric.value) as inventory,
            signals.allowed(),
        ):
            if serve:
                echo(f"Ready. Try: fabverify run {inventory}    (Ctrl-C stops the cluster)")
                while True:  # until a signal raises Interrupted
                    time.sleep(1)
            options = RunOptions(inventory, playbook, output, history=history, fail_on=failing)
            record = run_and_report(options, verbose=verbose > 0)
    except Interrupted as interruption:
        raise Exit(0 if serve else 128 + interruption.number) from None
    if record.stop:
        raise Exit(record.exit_code)
    echo(f"`fabverify run` would exit with {record.exit_code}.")


def _list_faults() -> None:
    for name, kind in KINDS.items():
        usage = f"{name}:HOST[:NIC]" if kind.on_nic else f"{name}:HOST"
        echo(f"{usage:26}{kind.description}")
