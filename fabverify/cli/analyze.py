"""fabverify analyze"""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fabverify.cli import hardware as hw
from fabverify.model.errors import InputError, Origin
from fabverify.model.text import counted

if TYPE_CHECKING:
    from fabverify.checks.nccl_bandwidth import Bounds
    from fabverify.hardware.description import Description


def analyze(
    logs: Annotated[list[str], Argument(metavar="LOG...", help="Files or folders; - is stdin.")],
    gpu: hw.Gpu = None,
    gpus_per_node: hw.GpusPerNode = None,
    nodes: hw.Nodes = None,
    nics: hw.Nics = None,
    fabric: hw.Fabric = None,
    collective: hw.Collective = None,
    algo: hw.Algo = None,
    pcie: hw.Pcie = None,
    nvlink_domain: hw.NvlinkDomain = None,
    oversubscription: hw.Oversubscription = "1",
    sharp: hw.Sharp = False,
    profiles: hw.Profiles = None,
    min_busbw: Annotated[
        float | None, Option(metavar="GB/S", help="Your own floor, instead of the model's range.")
    ] = None,
    max_busbw: Annotated[float | None, Option(metavar="GB/S", help="Your own ceiling.")] = None,
    strict: Annotated[bool, Option("--strict", help="Also fail on warnings and skips.")] = False,
    as_json: hw.AsJson = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit report.")] = None,
) -> None:
    """Judge nccl-tests output, or the NCCL log of any job. Exit codes are as for run."""
    if junit:
        from fabverify.reports.files import replace_report
        from fabverify.reports.formats import REPORTS
        from fabverify.reports.unfinished import unfinished_record

        replace_report(junit, REPORTS["junit.xml"](unfinished_record()))
    hardware = hw.describe(
        gpu=gpu,
        gpus_per_node=gpus_per_node,
        nodes=nodes,
        nics=nics,
        fabric=fabric,
        collective=collective,
        algo=algo,
        pcie=pcie,
        nvlink_domain=nvlink_domain,
        oversubscription=oversubscription,
        sharp=sharp,
        profiles=profiles,
    )
    band = _band(min_busbw, max_busbw)
    raise Exit(_report(logs, hardware, band, junit, strict=strict, as_json=as_json))


def _band(low: float | None, high: float | None) -> "Bounds | None":
    from fabverify.checks.nccl_bandwidth import Bounds

    if low is None and high is None:
        return None
    if low is None or not 0 < low <= (math.inf if high is None else high) or math.isinf(low):
        raise InputError(Origin("--min-busbw"), "must be above 0, and no more than --max-busbw")
    return Bounds(low, None if high == math.inf else high, "option")


def _report(
    logs: list[str],
    hardware: "Description",
    band: "Bounds | None",
    junit: Path | None,
    *,
    strict: bool,
    as_json: bool,
) -> int:
    from fabverify.analysis.analyze import analyze as judge_files
    from fabverify.analysis.output import Collected, title
    from fabverify.cli.terminal import Screen
    from fabverify.reports.console import all_findings, verdict_line
    from fabverify.reports.files import replace_report

    screen = Screen()
    with Collected(strict=strict, as_json=as_json, as_junit=junit is not None) as collected:
        for judged in judge_files(logs, hardware, band):
            results = collected.add(judged)
            if not as_json:
                screen.show(all_findings(title(judged), results, screen.width))
        if junit:
            replace_report(junit, collected.junit())
        if as_json:
            sys.stdout.writelines(collected.json())
        else:
            runs = counted(collected.run_count, "run")
            screen.show([verdict_line(collected.outcome.verdict, runs, collected.counts)])
        return collected.outcome.exit_code
