"""Reads a playbook file, or a built-in one by name."""

from collections.abc import Collection, Iterator
from pathlib import Path

from fabverify.documents.values import Items, Table
from fabverify.documents.variables import Variable, layer_of
from fabverify.documents.yaml_reader import read_yaml
from fabverify.model.errors import InputError, Origin, suggestion
from fabverify.model.resources import PLAYBOOKS
from fabverify.playbook.plays import Play, Task

_BENCHMARKS = ("nccl", "perftest")
MODULES = ("check", "command", *_BENCHMARKS)
# gather_facts is a habit of Ansible's users, and means nothing here.
_PLAY_KEYS = ("name", "hosts", "vars", "tags", "tasks", "become", "gather_facts")
_TASK_KEYS = ("name", "when", "tags", "become", *MODULES)


def find_playbook(name: str) -> Path:
    builtin = {path.stem: path for path in PLAYBOOKS.glob("*.yml")}
    if name in builtin:
        return builtin[name]
    if not Path(name).exists():
        cause = f"no such file or built-in playbook{suggestion(name, builtin)}"
        raise InputError(Origin(name), cause)
    return Path(name)


def read_playbook(path: Path) -> tuple[Play, ...]:
    plays = _tables(Variable(read_yaml(path), Origin(str(path), 1)), "play", _PLAY_KEYS)
    return tuple(_play(fields, origin) for fields, origin in plays)


def _play(fields: dict[str, Variable], origin: Origin) -> Play:
    for key in ("hosts", "tasks"):
        if key not in fields or fields[key].value is None:
            raise InputError(origin, f"the play has no {key}")
    variables = fields["vars"].value if "vars" in fields else None
    if variables is not None and not isinstance(variables, Table):
        raise InputError(fields["vars"].origin, "vars must be a mapping")
    tags, become = _tags(fields), _become(fields, False)
    return Play(
        name=_name(fields, "play"),
        hosts=fields["hosts"],
        variables=layer_of(variables) if variables else {},
        tasks=tuple(
            _task(*task, tags, become) for task in _tables(fields["tasks"], "task", _TASK_KEYS)
        ),
    )


def _task(
    fields: dict[str, Variable], origin: Origin, play_tags: frozenset[str], play_become: bool
) -> Task:
    modules = [key for key in fields if key in MODULES]
    if len(modules) != 1:
        raise InputError(origin, f"a task needs exactly one module: {', '.join(MODULES)}")
    if modules[0] in _BENCHMARKS and _become(fields, False):
        raise InputError(fields["become"].origin, "a benchmark runs as the login user, as jobs do")
    return Task(
        name=_name(fields, modules[0]),
        module=modules[0],
        arguments=fields[modules[0]],
        conditions=tuple(_each(fields.get("when"))),
        tags=play_tags | _tags(fields),
        become=modules[0] not in _BENCHMARKS and _become(fields, play_become),
    )


def _tables(
    listing: Variable, kind: str, keys: Collection[str]
) -> Iterator[tuple[dict[str, Variable], Origin]]:
    if not isinstance(listing.value, Items) or not listing.value:
        raise InputError(listing.origin, f"expected a list of {kind}s, each starting with `- `")
    for entry in _each(listing):
        if not isinstance(entry.value, Table):
            raise InputError(entry.origin, f"a {kind} must be a mapping")
        fields = layer_of(entry.value)
        for key, field in fields.items():
            if key not in keys:
                cause = f"a {kind} cannot have the key {key}{suggestion(key, keys)}"
                raise InputError(field.origin, cause)
        yield fields, entry.origin


def _each(field: Variable | None) -> list[Variable]:
    """The entries of a field that takes one value or a list."""
    if field is None or field.value is None:
        return []
    if isinstance(field.value, Items):
        return list(map(Variable, field.value, field.value.origins))
    return [field]


def _name(fields: dict[str, Variable], default: str) -> str:
    return str(fields["name"].value or default) if "name" in fields else default


def _become(fields: dict[str, Variable], default: bool) -> bool:
    if "become" not in fields:
        return default
    if not isinstance(value := fields["become"].value, bool):
        raise InputError(fields["become"].origin, "become must be true or false")
    return value


def _tags(fields: dict[str, Variable]) -> frozenset[str]:
    entries = _each(fields.get("tags"))
    return frozenset(tag.strip() for entry in entries for tag in str(entry.value).split(","))
