"""Stands in for an nccl-tests binary: `nccl_tests ROOT COLLECTIVE FLAGS...`."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from fabverify.demo.node import SimulatedNode
from fabverify.demo.stand_ins.job import Member, play

UNDER_MPIRUN = "OMPI_COMM_WORLD_SIZE"


def member_from(arguments: list[str], environment: Mapping[str, str]) -> Member:
    root, collective, *flags = arguments
    node = SimulatedNode.load(Path(root))
    lines = (Path(root) / "etc/nccl.conf").read_text().splitlines()
    configured = {name: value for name, _, value in (line.partition("=") for line in lines)}
    options = dict(zip(flags[::2], flags[1::2], strict=True))
    return Member(node, {**configured, **environment}, collective, options)


if __name__ == "__main__":
    if UNDER_MPIRUN in os.environ:
        # The stand-in mpirun plays the whole job, and only needs to hear how this rank started.
        print(json.dumps([sys.argv[1:], dict(os.environ)]))
    else:
        sys.exit(play([member_from(sys.argv[1:], os.environ)]))
