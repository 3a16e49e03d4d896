"""Red reports, to stand in for ones that are not there yet or will never be."""

from datetime import datetime

from fabverify.model.record import Coverage, RunRecord, Stop, completeness


def unfinished_record() -> RunRecord:
    stop = Stop("it is still running, its input was bad, or it was killed")
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    return RunRecord("", "", started, stop=stop, results=(completeness((), Coverage(), stop),))
