"""NVLink, from `nvidia-smi nvlink` and `nvidia-smi topo -m`. GPUs are named as in GPU3."""

import re
from collections.abc import Iterator, Mapping

from fabverify.facts.probe import Probe, number_in, succeeded
from fabverify.model.text import printable
from fabverify.remote.script import Reply

Counters = Mapping[str, Mapping[str, int]]  # by device, then by counter


def _link_lines(reply: Reply) -> Iterator[tuple[str, list[str]]]:
    """Each GPU, and what is said of each of its links."""
    _, *parts = re.split(r"\nGPU (\d+):.*", f"\n{reply.output}")
    if not parts:  # it exits with an error after listing a GPU that has no NVLink
        succeeded(reply)
    for index, block in zip(parts[::2], parts[1::2], strict=True):
        yield f"GPU{index}", re.findall(r"\n[ \t]*Link \d+: (.*)", block)


def parse_nvlinks(reply: Reply) -> Mapping[str, tuple[float, ...]]:
    """The GB/s of each active link."""
    return {gpu: tuple(filter(None, map(number_in, links))) for gpu, links in _link_lines(reply)}


def parse_nvlink_errors(reply: Reply) -> Counters:
    """Summed over a GPU's links."""
    totals: dict[str, dict[str, int]] = {}
    for gpu, lines in _link_lines(reply):
        for name, _, count in (line.rpartition(": ") for line in lines):
            if name and count.strip().isdecimal():
                own = totals.setdefault(gpu, {})
                own[name] = own.get(name, 0) + int(count)
    return totals


def parse_topology(reply: Reply) -> Mapping[str, tuple[str, ...]]:
    """Each GPU's path to every GPU in order: X for itself, NV18, PIX, SYS and so on."""
    rows = [line.split() for line in printable(succeeded(reply)).splitlines()]
    rows = [row for row in rows if row and re.fullmatch(r"GPU\d+", row[0]) and "X" in row]
    if not rows or any(len(row) <= len(rows) for row in rows):
        raise ValueError("it has no whole matrix")
    matrix = {row[0]: tuple(row[1 : len(rows) + 1]) for row in rows}
    if len(matrix) < len(rows):
        raise ValueError("its matrix lists a GPU twice")
    return matrix


NVLINKS = Probe(
    "nvlinks", "nvidia-smi nvlink -s", lambda _: "exec nvidia-smi nvlink -s", parse_nvlinks, 60
)
NVLINK_ERRORS = Probe(
    "nvlink_errors",
    "nvidia-smi nvlink -e",
    lambda _: "exec nvidia-smi nvlink -e",
    parse_nvlink_errors,
    60,
)
TOPOLOGY = Probe(
    "topology", "nvidia-smi topo -m", lambda _: "exec nvidia-smi topo -m", parse_topology, 60
)
