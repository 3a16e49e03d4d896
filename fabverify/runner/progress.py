"""How a run tells what it is doing."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol


class Progress(Protocol):
    def activity(self, title: str | None, total: int) -> AbstractContextManager[Callable[[], None]]:
        """While it is open, the function that it gives counts one of `total` as done.

        Without a title it is a chore, too small to be worth a line in a log.
        """

    def say(self, line: str) -> None: ...
