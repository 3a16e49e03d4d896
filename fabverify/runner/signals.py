"""Turns Ctrl-C and SIGTERM into an exception, so that a stopped run still writes its reports."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class OutOfTime(Interrupted):
    """--max-time has run out. The run stops its tests, but it has not been interrupted."""


class Signals:
    """Outside `allowed()` a signal waits, so that it cannot cut a report short."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds
        self._waiting: int | None = None
        self._is_allowed = False

    def __enter__(self) -> "Signals":
        # Under nohup, SIGHUP is meant to be ignored.
        is_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        numbers = [number for number in _STOPPING if not (is_nohup and number == signal.SIGHUP)]
        numbers += [signal.SIGALRM] if self._seconds else []
        self._before = {number: signal.signal(number, self._receive) for number in numbers}
        if self._seconds:
            signal.setitimer(signal.ITIMER_REAL, self._seconds)
        return self

    def __exit__(self, *_: object) -> None:
        if self._seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in self._before.items():
            signal.signal(number, handler)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        self._is_allowed = True
        try:
            if self._waiting:
                raise _stop_by(self._waiting)
            yield
        finally:
            self._is_allowed = False

    def _receive(self, number: int, _frame: object) -> None:
        self._waiting = number
        if self._is_allowed:
            self._is_allowed = False
            raise _stop_by(number)


def _stop_by(number: int) -> Interrupted:
    return OutOfTime(number) if number == signal.SIGALRM else Interrupted(number)
