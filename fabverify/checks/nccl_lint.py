"""Slips in a setting that are slips on any node, in words that follow the setting's value."""

import re
from difflib import get_close_matches
from functools import cache

from fabverify.checks.figures import nccl_names
from fabverify.facts.nccl_env import NcclSetting
from fabverify.model.results import Finding

_WORDS_FOR_ON = ("true", "yes", "on")
# Plugins that invent names freely
_OPEN_ENDED = ("NCCL_FASTRAK_", "NCCL_GPUDIRECTTCPX_", "NCCL_SHIMNET_", "NCCL_UCX_", "NCCL_SHARP_")
_SWITCH = re.compile(r"_(?:DISABLE|ENABLE)$")  # NCCL reads every such variable as an integer

# What people set to get past a problem: the values that do harm, and the harm.
_LEFTOVERS = {
    "NCCL_P2P_DISABLE": ("1", "turns off NVLink and PCIe peer traffic"),
    "NCCL_P2P_LEVEL": ("0|LOC", "turns off NVLink and PCIe peer traffic"),
    "NCCL_SHM_DISABLE": ("1", "turns off shared memory within the node"),
    "NCCL_IBEXT_DISABLE": ("[1-9].*", "turns off HPC-X's RDMA plugin"),
    "NCCL_DEBUG": ("(?i)trace", "logs every call"),
    "NCCL_CHECK_POINTERS": ("1", "checks the pointers of every call"),
    "NCCL_HOSTID": (".+", "overrides how NCCL tells hosts apart"),
    "CUDA_LAUNCH_BLOCKING": ("1", "makes every kernel launch wait"),
    "CUDA_VISIBLE_DEVICES": ("|-1", "hides every GPU"),
    "FI_PROVIDER": ("tcp|sockets", "makes libfabric use TCP"),
}


def slip_in(name: str, setting: NcclSetting) -> Finding | None:
    if not re.fullmatch(r"\w+", name):
        remedy = "Write NAME=value, with no `export` and no spaces."
        return Finding("warn", "is ignored, since nccl.conf is no shell script", remedy)
    if meant := _misspelling_of(name):
        return Finding("warn", "is ignored: NCCL has no such name", f"Did you mean {meant}?")
    if re.search(r"""^["']|\s$|\s#""", setting.value):
        remedy = "Remove them: NCCL takes all that follows the = for the value."
        return Finding("warn", "has quotes, spaces or a comment in its value", remedy)
    if _SWITCH.search(name) and setting.value.lower() in _WORDS_FOR_ON:
        return Finding("warn", "means 0 to NCCL, which reads only numbers", "Write 1.")
    if setting.is_unreadable_file:
        return Finding("warn", "cannot be read, so NCCL does without", "Correct it or remove it.")
    if name in _LEFTOVERS and re.fullmatch(_LEFTOVERS[name][0], setting.value):
        return Finding("warn", _LEFTOVERS[name][1], "Remove it, unless that is meant.")
    return None


@cache
def _misspelling_of(name: str) -> str | None:
    """Vendors add names, so one that is merely unknown is let be."""
    if name in nccl_names() or not name.startswith("NCCL_") or name.startswith(_OPEN_ENDED):
        return None
    stems = sorted(known.removeprefix("NCCL_") for known in nccl_names())
    nearest = get_close_matches(name.removeprefix("NCCL_"), stems, n=1, cutoff=0.8)
    return f"NCCL_{nearest[0]}" if nearest else None
