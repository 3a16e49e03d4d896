"""perftest: which build a node has, and the tables that it prints."""

import re
from dataclasses import dataclass

from fabverify.facts.job_shell import probe_as_job
from fabverify.facts.probe import Probe, installed
from fabverify.remote.script import Reply

_HELP = r"""command -v ib_write_bw >/dev/null && command -v ib_write_lat >/dev/null || exit 127
ib_write_bw --help
exit 0"""
_GBPS_IN = {"Gb/sec": 1, "MB/sec": 8 * 2**20 / 1e9, "MiB/sec": 8 * 2**20 / 1e9}


@dataclass(frozen=True, slots=True)
class Build:
    has_cuda: bool
    has_dma_buf: bool


def parse_build(reply: Reply) -> Build:
    text = installed(reply, "perftest").output
    if "--report_gbits" not in text:
        raise ValueError("it prints no help")
    return Build("--use_cuda=" in text, "--use_cuda_dmabuf" in text)


def bandwidth_in(output: str) -> float | None:
    """The average, in Gb/s. The text is read, since perftest's JSON has no unit."""
    table = re.search(r"BW average\[(\S+)\].*\n(?:[^\d\n].*[a-z].*\n)*([ \t\d.]+)\n", output)
    cells = table[2].split() if table else []
    return float(cells[3]) * _GBPS_IN[table[1]] if table and len(cells) == 5 else None


def latency_in(output: str) -> float | None:
    """The median, in microseconds: half of a round trip."""
    table = re.search(r"t_typical\[usec\].*\n(?:[^\d\n].*[a-z].*\n)*([ \t\d.]+)\n", output)
    cells = table[1].split() if table else []
    return float(cells[4]) if len(cells) >= 7 else None


BUILD = Probe(
    "perftest", "ib_write_bw", lambda settings: probe_as_job(settings, _HELP), parse_build, 60
)
