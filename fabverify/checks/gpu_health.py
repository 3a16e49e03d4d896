"""The state of each GPU: memory, heat, power, PCIe link and modes."""

from collections.abc import Iterator

from fabverify.checks.check import Subject, about, check
from fabverify.checks.gpu import SMI, working_gpus
from fabverify.checks.traits import vbios_trait
from fabverify.facts.gpu import Gpu
from fabverify.facts.probe import need, shown
from fabverify.model.results import Finding, skipped
from fabverify.model.text import counted

_RESET = "Reset the GPU (`nvidia-smi -r`) or reboot. If it comes back, have the GPU replaced."
_REPLACE = "Have the GPU replaced; send the vendor the output of nvidia-bug-report.sh."
_COOL = "Check the fans, the airflow or coolant, and the seating of the heat sink."
_POWER = "Check the power supplies and their feeds; the BMC's event log says which."
_RESEAT = "Reseat the GPU or its riser, and check the slot's settings in the BIOS."

_MOST_RETIRED_PAGES = 60  # NVIDIA's threshold for a return
_LEAST_HEADROOM = 3
# The most telling first. The software power cap is not here: it is how a busy GPU normally runs.
_SLOWDOWNS = {
    "hw_power_brake_slowdown": ("the power brake is on", _POWER),
    "hw_thermal_slowdown": ("it is too hot", _COOL),
    "sw_thermal_slowdown": ("it is over its operating temperature", _COOL),
    "hw_slowdown": ("the hardware has slowed it", f"{_COOL} {_POWER}"),
}


@check("gpu.memory", SMI)
def gpu_memory(node: Subject) -> Iterator[Finding]:
    """ECC is on and has met nothing uncorrectable; no row or page waits for repair or is past it.

    Bad memory kills jobs hours in, or corrupts their results.
    """
    return (about(gpu.name, _memory, gpu) for gpu in working_gpus(node))


def _memory(gpu: Gpu) -> Finding:
    memory = gpu.memory
    if memory.is_beyond_repair:
        return Finding("fail", "its memory has faults that cannot be repaired", _REPLACE)
    if memory.retired_pages >= _MOST_RETIRED_PAGES:
        return Finding("fail", f"{memory.retired_pages} pages are retired", _REPLACE)
    if errors := memory.uncorrectable:
        message = f"{counted(errors, 'uncorrectable ECC error')} since the driver was loaded"
        return Finding("fail", message, _RESET, value=errors, high=0, unit="errors")
    if memory.is_repair_pending:
        return Finding("fail", "bad memory stays in use until a reset remaps it", _RESET)
    if memory.recovery_action:
        return Finding("fail", f"the driver asks for recovery: {memory.recovery_action}", _RESET)
    if shown(memory.ecc, "ECC") != "Enabled":
        return Finding("warn", "ECC is off", "Run `nvidia-smi -e 1`, and reboot.")
    return Finding("pass", "ECC is on, with no uncorrectable error and no repair due")


@check("gpu.thermal", SMI)
def gpu_thermal(node: Subject) -> Iterator[Finding]:
    """No GPU is throttled by heat or the power brake, or is at its temperature limit.

    Every collective waits for the slowest GPU.
    """
    return (about(gpu.name, thermal_state, gpu) for gpu in working_gpus(node))


def thermal_state(gpu: Gpu) -> Finding:
    thermals = gpu.thermals
    for reason, (meaning, remedy) in _SLOWDOWNS.items():
        if reason in (thermals.slowdowns or ()):
            return Finding("fail", f"throttled: {meaning}", remedy)
    celsius = shown(thermals.celsius, "GPU temperatures")
    if thermals.headroom is not None and thermals.headroom < _LEAST_HEADROOM:
        message = f"within {_LEAST_HEADROOM} C of its temperature limit"
        return Finding("warn", message, _COOL, value=celsius, unit="C")
    shown(thermals.slowdowns, "why clocks are lowered")
    return Finding("pass", "not throttled", value=celsius, unit="C")


@check("gpu.power", SMI)
def gpu_power(node: Subject) -> Iterator[Finding]:
    """No GPU's power limit is below its default.

    A cap left over from maintenance slows every job, and nothing else reports it.
    """
    return (about(gpu.name, _power, gpu) for gpu in working_gpus(node))


def _power(gpu: Gpu) -> Finding:
    limit = shown(gpu.thermals.power_limit, "GPU power limits")
    default = shown(gpu.thermals.default_power_limit, "GPU power limits")
    if limit >= default:
        return Finding("pass", f"limit is {limit:g} W", value=limit, low=default, unit="W")
    message = f"capped at {limit:g} W, its default is {default:g}"
    remedy = f"Run `nvidia-smi -pl {default:g}`, or waive this if the cap is meant."
    return Finding("warn", message, remedy, None, limit, default, None, "W", "default")


@check("gpu.pcie", SMI)
def gpu_pcie(node: Subject) -> Iterator[Finding]:
    """Each GPU's PCIe link has its full width, and its full speed unless the GPU is at rest.

    All of a GPU's network traffic crosses this link.
    """
    gpus = working_gpus(node)
    widest = max(gpu.pcie.width or 0 for gpu in gpus)
    return (about(gpu.name, _pcie, gpu, widest, node) for gpu in gpus)


def _pcie(gpu: Gpu, widest: float, node: Subject) -> Finding:
    if gpu.has_c2c:
        return skipped("not-applicable", "the GPU reaches its CPU over NVLink-C2C")
    link, peers = gpu.pcie, node.expected.peers
    width, full = shown(link.width, "GPU PCIe links"), shown(link.max_width, "GPU PCIe links")
    if width < full:
        is_odd = width < widest or peers.compare("PCIe width", f"x{width:g}", "").status != "pass"
        # Clouds give their smaller GPUs eight lanes by design.
        if is_odd or not gpu.is_virtual:
            message = f"link is x{width:g}, expected x{full:g}"
            return Finding(
                "fail" if is_odd else "warn", message, _RESEAT, None, width, full, None, "lanes"
            )
    if (best := link.max_generation) and link.generation:
        if link.is_working and link.generation < best:
            return Finding("warn", f"link is Gen{link.generation:g}, expected Gen{best:g}", _RESEAT)
        if (odd := peers.compare("best PCIe generation", f"{best:g}", _RESEAT)).status != "pass":
            return odd
    return Finding("pass", f"link is x{width:g}", value=width, unit="lanes")


@check("gpu.modes", SMI)
def gpu_modes(node: Subject) -> Iterator[Finding]:
    """Each GPU accepts compute work, is not divided by MIG, and is in persistence mode.

    NCCL cannot use MIG instances, and without persistence every job waits for the GPUs to start.
    """
    return (about(gpu.name, _modes, gpu) for gpu in working_gpus(node))


def _modes(gpu: Gpu) -> Finding:
    if gpu.compute_mode == "Prohibited":
        return Finding("fail", "compute mode is Prohibited", "Run `nvidia-smi -c DEFAULT`.")
    if gpu.mig == "Enabled":
        return Finding("warn", "MIG is on, so NCCL cannot use it", "Run `nvidia-smi -mig 0`.")
    if gpu.persistence == "Disabled":
        remedy = "Run `systemctl enable --now nvidia-persistenced`."
        return Finding("warn", "persistence mode is off", remedy)
    return Finding("pass", f"compute mode is {shown(gpu.compute_mode, 'GPU modes')}")


@check("gpu.vbios", SMI)
def gpu_vbios(node: Subject) -> Iterator[Finding]:
    """GPUs with one board part number have one VBIOS version.

    A replaced board often arrives with other firmware, and other clocks.
    """

    def vbios(gpu: Gpu) -> Finding:
        remedy = "Update it with the server maker's firmware bundle."
        return node.expected.peers.compare(vbios_trait(gpu), shown(gpu.vbios, "VBIOS"), remedy)

    return (about(gpu.name, vbios, gpu) for gpu in working_gpus(node))


@check("gpu.processes", SMI)
def gpu_processes(node: Subject) -> Iterator[Finding]:
    """Nobody is using the GPUs.

    A process left over from a job holds memory, and keeps the node out of the benchmarks.
    """
    working_gpus(node)
    if user := need(node.facts.gpus).in_use_by:
        remedy = "Drain the node, or end the process if its job is over (`nvidia-smi` lists it)."
        yield Finding("warn", f"in use by {user}", remedy)
    else:
        yield Finding("pass", "idle")
