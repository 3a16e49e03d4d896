"""The values in a document: ordinary Python ones that remember how and where they were written."""

from dataclasses import dataclass

from fabverify.model.errors import Origin


class Table(dict[str, object]):
    """A mapping that knows the line of each key."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[str, Origin] = {}


class Items(list[object]):
    """A list that knows the line of each entry."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: list[Origin] = []


class Written:
    """A number that prints as it was written: 550.90, not 550.9."""

    text: str

    def __repr__(self) -> str:
        return self.text


class WrittenInt(Written, int):
    pass


class WrittenFloat(Written, float):
    pass


class Unsafe(str):
    """Text tagged !unsafe, which is never taken for a template."""


@dataclass(frozen=True, slots=True)
class Vaulted:
    """A value tagged !vault. It is an error only if something needs it."""


def origin_within(value: object, path: tuple[str | int, ...], fallback: Origin) -> Origin:
    """The line of the deepest part of `path` that the document has."""
    for step in path:
        if isinstance(value, Table) and str(step) in value:
            fallback, value = value.origins[str(step)], value[str(step)]
        elif isinstance(value, Items) and isinstance(step, int) and step < len(value):
            fallback, value = value.origins[step], value[step]
    return fallback
