"""Stands in for an nccl-tests binary: `nccl_tests ROOT COLLECTIVE FLAGS...`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from fabverify.demo.node import SimulatedNode
from fabverify.demo.stand_ins.job import Member, play


def member_from(arguments: list[str], environment: Mapping[str, str]) -> Member:
    root, collective, *flags = arguments
    node = SimulatedNode.load(Path(root))
    lines = (Path(root) / "etc/nccl.conf").read_text().splitlines()
    configured = {name: value for name, _, value in (line.partition("=") for line in lines)}
    options = dict(zip(flags[::2], flags[1::2], strict=True))
    env = {**configured, **environment}
    return Member(_as_seen(node, env), env, collective, options)


def _as_seen(node: SimulatedNode, env: Mapping[str, str]) -> SimulatedNode:
    """With only the GPU and the NIC that a test of one rail leaves it."""
    if "CUDA_VISIBLE_DEVICES" not in env:
        return node
    chosen = env.get("NCCL_IB_HCA", "").removeprefix("=").partition(":")[0]
    return replace(node, gpus=1, nics=tuple(nic for nic in node.nics if nic.name == chosen))


if __name__ == "__main__":
    sys.exit(play([member_from(sys.argv[1:], os.environ)]))
