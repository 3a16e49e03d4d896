"""Groups of options, which Typer lacks: it reads them all from one function's signature."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

Command = Callable[..., None]


def with_groups(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Puts each group's parameters in place of the command's parameter of that name.

    The command is then passed the group's function, with the options' values bound to it.
    """
    members = {name: _options_of(group) for name, group in groups.items()}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**values: Any) -> None:
            for name, group in groups.items():
                values[name] = partial(group, **{p.name: values.pop(p.name) for p in members[name]})
            command(**values)

        parameters = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for parameter in members.get(own.name, [own])
        ]
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_options

    return decorate


def _options_of(group: Callable[..., object]) -> list[inspect.Parameter]:
    """Its positional-only parameters are for the command to fill."""
    parameters = inspect.signature(group).parameters.values()
    return [each for each in parameters if each.kind is not each.POSITIONAL_ONLY]
