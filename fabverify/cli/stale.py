"""Replaces an earlier run's reports before the command line is even checked.

Otherwise a mistyped flag in a Jenkins job would leave last night's green file to be published.
"""

from argparse import ArgumentError, ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fabverify.model.errors import InputError
from fabverify.runner.options import folder_of_run

_WRITES_NOTHING = {"-h", "--help", "--list-hosts", "--plan"}


def replace_stale_reports(arguments: Sequence[str]) -> None:
    if arguments[:1] not in (["run"], ["analyze"]) or _WRITES_NOTHING.intersection(arguments):
        return
    parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-o", "--output", type=Path)
    parser.add_argument("--junit", type=Path)
    parser.add_argument("--retest", type=Path)
    with suppress(ArgumentError):
        named, _ = parser.parse_known_args(arguments)
        earlier = named.retest and folder_of_run(named.retest).resolve()
        if named.output and named.output.resolve() == earlier:
            return  # `run` refuses this, and the run to retest must outlive the mistake
        _replace(named.junit, named.output if arguments[0] == "run" else None)


def _replace(junit_file: Path | None, folder: Path | None) -> None:
    from fabverify.reports.files import replace_report
    from fabverify.reports.formats import REPORTS
    from fabverify.reports.unfinished import unfinished_record

    files = [(folder / name, render) for name, render in REPORTS.items()] if folder else []
    files += [(junit_file, REPORTS["junit.xml"])] if junit_file else []
    for path, render in files:
        # The command itself reports a path that cannot be written.
        with suppress(InputError, OSError):
            if path.is_file():
                replace_report(path, render(unfinished_record()))
