"""Options that each make sense, but describe no hardware together."""

from collections.abc import Iterator

from fabverify.hardware.description import Description
from fabverify.hardware.profiles import GpuProfile
from fabverify.model.errors import InputError, Origin


def conflict_in(told: Description) -> InputError | None:
    return next((InputError(Origin(option), cause) for option, cause in _conflicts(told)), None)


def _conflicts(told: Description) -> Iterator[tuple[str, str]]:
    if told.sharp and (not told.has_network or (told.fabric and told.fabric.name != "ib")):
        yield "--sharp", "only InfiniBand has SHARP"
    if told.algorithm == "tree" and told.collective not in (None, "all_reduce"):
        yield "--algo", f"NCCL has no tree for {told.collective}"
    if told.nics and not told.has_network:
        yield "--fabric", "with no network there are no --nics"
    if not told.gpu:
        return
    if told.algorithm == "nvls" and not told.gpu.nvls:
        yield "--algo", f"{told.gpu.name} has no NVLS"
    if told.nvlink_domain and (cause := _impossible_domain(told.gpu, told.nvlink_domain)):
        yield "--nvlink-domain", cause
    if not told.has_network and told.setup().domains > 1:
        yield "--fabric", f"{told.nodes} nodes of {told.gpu.name} need a network between them"


def _impossible_domain(gpu: GpuProfile, gpus: int) -> str | None:
    node, most = gpu.gpus_per_node, gpu.nvlink_domain
    if not gpu.nvlink:
        return f"{gpu.name} has no NVLink"
    if not most and gpus != node:
        return f"NVLink joins the {node} GPUs of one {gpu.name} node; for fewer use --gpus-per-node"
    if most and (gpus % node or gpus > most):
        return f"NVLink joins whole nodes of {node} {gpu.name}, up to {most} GPUs"
    return None
