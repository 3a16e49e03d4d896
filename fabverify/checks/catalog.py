"""Every node check, in the order in which they run."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from fabverify.checks.check import Check
from fabverify.checks.gpu import gpu_count, gpu_driver
from fabverify.checks.limits import memlock
from fabverify.checks.nccl_env import nccl_env
from fabverify.checks.rdma import rdma_devices, rdma_link
from fabverify.checks.tools import tools
from fabverify.model.errors import suggestion

CHECKS = (gpu_driver, gpu_count, rdma_devices, rdma_link, memlock, nccl_env, tools)


def checks_matching(patterns: Iterable[str]) -> tuple[Check, ...]:
    """By id or glob. Raises ValueError for a pattern that matches none."""
    chosen: set[str] = set()
    ids = [check.id for check in CHECKS]
    for pattern in patterns:
        matches = {check_id for check_id in ids if fnmatchcase(check_id, pattern)}
        if not matches and pattern != "ssh.connect":  # that one always runs
            raise ValueError(f"no check is named {pattern}{suggestion(pattern, ids)}")
        chosen |= matches
    return tuple(check for check in CHECKS if check.id in chosen)
