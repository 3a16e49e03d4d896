"""The files of a starter project."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import yaml
from jinja2 import Environment, StrictUndefined
from pydantic import ValidationError

from fabverify.bringup.consensus import MODEL, Consensus
from fabverify.documents.values import Written
from fabverify.documents.variables import is_template
from fabverify.inventory.settings import Settings
from fabverify.model.resources import PLAYBOOKS, TEMPLATES
from fabverify.model.text import printable

INVENTORY = Path("inventory.yml")

Values = Mapping[str, object]

_BARE = re.compile(r"[A-Za-z_/][\w./-]*(\[\d+:\d+\])?", re.ASCII)
_YAML_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
# Beside a declared platform, a probed value would lower the bar to whatever the nodes have.
_FROM_A_PLATFORM = ("fabverify_gpu_count", "fabverify_rdma_devices", "fabverify_rdma_rate_gbps")


def copied_files() -> Iterator[tuple[Path, str]]:
    """Laid out as in the package, so that the playbooks find their templates."""
    for file in sorted(PLAYBOOKS.glob("*.yml")):
        yield Path("playbooks", file.name), file.read_text()
    for file in sorted(TEMPLATES.glob("bringup/*")):
        yield Path("templates/bringup", file.name), file.read_text()
    yield Path("Jenkinsfile"), (TEMPLATES / "Jenkinsfile").read_text()


def inventory_text(
    hosts: Mapping[str, Values], consensus: Consensus, source: str, remarks: Sequence[str]
) -> str:
    """`hosts` has what was already declared of each, which outranks what was probed."""
    first = next(iter(hosts.values()), {})
    shared = {n: v for n, v in first.items() if all(own.get(n) == v for own in hosts.values())}
    own = {host: {n: v for n, v in hosts[host].items() if n not in shared} for host in hosts}
    probed = {n: v for n, v in consensus.values.items() if n not in shared and _is_valid(n, v)}
    has_platform = any(values.get("fabverify_platform") for values in hosts.values())
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters.update(yaml=_as_yaml, comment=lambda t: " ".join(printable(t).split()))
    return environment.from_string((TEMPLATES / "init/inventory.yml.j2").read_text()).render(
        hosts=dict(_entries(own)),
        shared=shared,
        probed=probed,
        outranked=_FROM_A_PLATFORM if has_platform else (),
        model=consensus.values.get(MODEL),
        source=source,
        remarks=remarks,
    )


def _is_valid(name: str, value: object) -> bool:
    """A node may show what no setting can hold, and the inventory would then be refused."""
    try:
        Settings.model_validate({name: list(value) if isinstance(value, tuple) else value})
    except ValidationError:
        return False
    return True


def _entries(hosts: Mapping[str, Values]) -> Iterator[tuple[str, Values]]:
    """With runs of numbered hosts as ranges, in the form that Ansible reads too."""

    def run_of(entry: tuple[int, str]) -> object:
        """The same for all hosts of a run, since their numbers rise as their places do."""
        place, host = entry
        match = re.fullmatch(r"(.*\D)(\d{1,9})", host, re.ASCII)
        if not match or hosts[host] or ":" in host:
            return host
        return match[1], len(match[2]), int(match[2]) - place

    for run, entries in groupby(enumerate(hosts), run_of):
        first, *rest = (host for _, host in entries)
        if rest and isinstance(run, tuple):
            stem, digits, _ = run
            yield f"{stem}[{first[-digits:]}:{rest[-1][-digits:]}]", {}
        else:
            yield first, hosts[first]


def _as_yaml(value: object) -> str:
    """On one line. Text stays text, even if it looks like a number or a template."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_as_yaml(k)}: {_as_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, Written):
        return value.text
    if value is None or isinstance(value, int | float):
        return json.dumps(value)
    text = "".join(str(value))  # a plain str, whatever it was tagged with
    if _BARE.fullmatch(text) and text.lower() not in _YAML_WORDS:
        return text
    quoted = yaml.safe_dump(text, default_style='"', width=math.inf).strip()
    return f"!unsafe {quoted}" if is_template(text) else quoted
