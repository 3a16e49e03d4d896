"""--plan: what a run would start on a healthy cluster, and how long that would take."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from fabverify.diagnosis.trials import Lineup, Trial
from fabverify.model.hostlist import fold
from fabverify.model.results import Finding
from fabverify.model.text import counted
from fabverify.runner.assumed import assumed_nodes
from fabverify.runner.benchmarks.launching import Launcher
from fabverify.runner.benchmarks.rounds import StageRun, stage_runs
from fabverify.runner.fleet import MAX_GLANCES_AT_ONCE, Fleet, open_scratch_fleet
from fabverify.runner.ledger import Ledger
from fabverify.runner.options import RunOptions
from fabverify.runner.plan import PlannedPlay
from fabverify.runner.planning import make_plan
from fabverify.runner.progress import Progress
from fabverify.runner.retest.earlier_run import Retest
from fabverify.runner.survey import survey
from fabverify.stages.stage import Stage

_PASS = Finding("pass", "")
_SECONDS_TO_SURVEY, _SECONDS_TO_LOOK = 20, 5  # for each wave of nodes


def preview(options: RunOptions, progress: Progress) -> list[str]:
    """It reads the nodes' facts, on which the commands depend, and starts nothing else."""
    retest = Retest(options.retest, options) if options.retest else None
    plan = retest.narrowed(make_plan(retest.options)) if retest else make_plan(options)
    ledger, lines, seconds = Ledger(plan), list[str](), 0.0
    with open_scratch_fleet(options, progress, ledger.redact) as fleet:
        for play in plan.plays:
            for line, more in _of_play(play, fleet, ledger):
                lines.append(ledger.redact(line))
                seconds += more
    note = "Suspects add rounds, and a site's own checks and DCGM are not counted."
    return [*lines, "", f"About {_spoken(seconds)} on a healthy cluster. {note}"]


def _of_play(play: PlannedPlay, fleet: Fleet, ledger: Ledger) -> Iterator[tuple[str, float]]:
    # To ask a node through Slurm would take an allocation.
    nodes = survey(
        [n for n in play.nodes if n.settings.connection == "ssh"], "facts", fleet, ledger
    )
    waves = math.ceil(len(play.nodes) / fleet.pool.forks)
    glances = math.ceil(len(play.nodes) / max(fleet.pool.forks, MAX_GLANCES_AT_ONCE))
    yield f"Facts of {fold(node.name for node in play.nodes)}", _SECONDS_TO_SURVEY * waves
    if silent := [node for node in play.nodes if node.name not in nodes]:
        names = fold(node.name for node in silent)
        yield f"  {names} could not be asked; their commands follow from the inventory alone", 0
        nodes |= assumed_nodes(silent)
    launcher = Launcher(nodes, fleet)
    for task in play.tasks:
        if isinstance(task.action, Stage):
            for run in stage_runs(task, task.action, nodes, fleet, ledger, launcher):
                yield from _of_stage(run, _SECONDS_TO_LOOK * glances)
        elif task.action:
            yield f"{task.name}: {', '.join(check.id for check in task.action)}", 0


def _of_stage(run: StageRun, seconds_to_look: float) -> Iterator[tuple[str, float]]:
    rounds: list[list[Lineup]] = []
    trials: list[Trial] = []
    while lineups := run.next_round(trials):
        rounds.append(lineups)
        trials += [Trial(each, _PASS, {}, _PASS, round=len(rounds)) for each in lineups]
    previews = [list(map(run.tester.preview, lineups)) for lineups in rounds]
    repeats = run.stage.benchmark.repeats
    seconds = sum(seconds_to_look + repeats * max(s for _, s in tests) for tests in previews)
    seconds += run.soak_seconds if rounds else 0
    extent = f"{counted(len(trials), 'test')} in {counted(len(rounds), 'round')}"
    extent += f", {repeats} times each" * (repeats > 1) + f", about {_spoken(seconds)}"
    if not rounds:
        extent = "only for suspects" if run.stage.benchmark.only_suspects else "nothing to run"
    yield f"{run.title} (stage {run.stage.name}): {extent}", seconds
    yield from ((f"  {line}", 0) for line in _absences(run.absent))
    for tests in previews:
        for commands, _ in tests:
            yield from ((f"  {host}$ {command}", 0) for host, command in commands)


def _absences(absent: Mapping[str, Finding]) -> Iterator[str]:
    hosts_by_message: defaultdict[str, list[str]] = defaultdict(list)
    for host, why in absent.items():
        hosts_by_message[why.message].append(host)
    return (f"not {fold(hosts)}: {message}" for message, hosts in hosts_by_message.items())


def _spoken(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
