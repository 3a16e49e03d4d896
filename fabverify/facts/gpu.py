"""GPUs and their driver, from `nvidia-smi -q -x` and /proc/driver/nvidia."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from fabverify.facts.probe import SHOW, Probe, tagged_lines
from fabverify.model.text import counted, excerpt
from fabverify.remote.script import Reply

_NOT_FOUND = 127
_LOST = re.compile(r"Unknown Error|GPU is lost|GPU requires reset", re.IGNORECASE)
_ROOT_OPENS, _ROOT_CLOSES = "<nvidia_smi_log>", "</nvidia_smi_log>"
# Inside a container other jobs' processes are hidden, but the memory that they hold is not.
_HIDDEN_JOB_MIB = 2048


@dataclass(frozen=True, slots=True)
class Gpu:
    pci: str
    model: str
    used_mib: int
    compute_processes: tuple[str, ...]
    nvlink_domain: str | None  # set only where NVLink spans nodes


@dataclass(frozen=True, slots=True)
class GpuReport:
    driver_version: str | None
    gpus: tuple[Gpu, ...] = ()
    lost: tuple[str, ...] = ()
    complaint: str | None = None  # what nvidia-smi said when it did not exit 0

    @property
    def in_use_by(self) -> str | None:
        if processes := sorted({name for gpu in self.gpus for name in gpu.compute_processes}):
            return ", ".join(processes[:3])
        if holding := sum(gpu.used_mib >= _HIDDEN_JOB_MIB for gpu in self.gpus):
            return f"a hidden process, which holds memory on {counted(holding, 'GPU')}"
        return None


def parse_nvidia_smi(reply: Reply) -> GpuReport:
    if reply.status == _NOT_FOUND:
        raise ValueError("it is not installed, or not on the PATH of a non-interactive login")
    # Starting at the root element also drops the DOCTYPE, and so any entity definitions.
    before, opens, rest = reply.output.partition(_ROOT_OPENS)
    body, closes, after = rest.rpartition(_ROOT_CLOSES)
    if not closes:
        if reply.status == 0 or opens or not before.strip():
            raise ValueError("its XML is missing or cut off")
        return GpuReport(None, complaint=excerpt(before))
    try:
        root = ElementTree.fromstring(opens + body + closes)
    except ElementTree.ParseError as error:
        raise ValueError(f"its XML is damaged ({error})") from None
    gpus = [_gpu(element) for element in root.findall("gpu")]
    said = excerpt(re.sub(r"<[?!][^>]*>", "", before) + after)
    return GpuReport(
        driver_version=_text(root, "driver_version") or None,
        gpus=tuple(gpu for gpu in gpus if not _LOST.search(gpu.model)),
        lost=tuple(gpu.pci for gpu in gpus if _LOST.search(gpu.model)),
        complaint=(said or f"exit status {reply.status}") if reply.status else None,
    )


def _gpu(element: ElementTree.Element) -> Gpu:
    used = re.match(r"\d+", _text(element, "fb_memory_usage/used"))
    cluster = _text(element, "fabric/clusterUuid")
    in_domain = re.search(r"[1-9a-f]", cluster) is not None  # not N/A, and not all zeros
    return Gpu(
        pci=element.get("id", "").lower()[-12:],
        model=_text(element, "product_name"),
        used_mib=int(used[0]) if used else 0,
        compute_processes=tuple(
            # The name may come with arguments, and those may hold secrets.
            _text(process, "process_name").partition(" ")[0].rpartition("/")[2] or "a process"
            for process in element.findall("processes/process_info")
            if _text(process, "type") != "G"  # a display server is no job
        ),
        nvlink_domain=f"{cluster}/{_text(element, 'fabric/cliqueId')}" if in_domain else None,
    )


def _text(element: ElementTree.Element, path: str) -> str:
    return excerpt(element.findtext(path, ""))


def parse_kernel_driver(reply: Reply) -> str | None:
    """The loaded module's version, or None if no module is loaded."""
    for _, line in tagged_lines(reply):
        if not (version := re.search(r"\s(\d+\.\d+(?:\.\d+)?)(?:\s|$)", line)):
            raise ValueError(f"no version in {excerpt(line)!r}")
        return version[1]
    return None


GPUS = Probe(
    "gpus",
    "nvidia-smi",
    lambda _: "exec nvidia-smi -q -x",
    parse_nvidia_smi,
    deadline=60,  # without persistence mode it first has to start every GPU
)
KERNEL_DRIVER = Probe(
    "kernel_driver",
    "/proc/driver/nvidia/version",
    lambda _: SHOW + 'show "$ROOT/proc/driver/nvidia/version"',
    parse_kernel_driver,
)
