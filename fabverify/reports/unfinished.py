"""A red JUnit file, to stand in for a report that is not there yet or will never be."""

from datetime import datetime
from pathlib import Path

from fabverify.model.record import Coverage, RunRecord, Stop, completeness
from fabverify.reports.files import replace_file
from fabverify.reports.junit import junit


def write_unfinished_junit(path: Path, reason: str) -> None:
    stop = Stop(reason)
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    results = (completeness((), Coverage(), stop),)
    replace_file(path, junit(RunRecord("", "", started, stop=stop, results=results)))
