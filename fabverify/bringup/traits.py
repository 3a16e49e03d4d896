"""What a playbook may ask about a node, under the name `node_facts`."""

from collections.abc import Mapping

from fabverify.checks.check import Check, Subject
from fabverify.checks.gpudirect import gpudirect_module
from fabverify.checks.nvswitch import nvlink_manager
from fabverify.documents.values import Unsafe
from fabverify.facts.probe import Probe, known, tagged_lines
from fabverify.model.results import Status, worst
from fabverify.remote.script import Reply

# /run/systemd/system is there only if systemd booted the machine. A unit that is masked, by a link
# to /dev/null or by an empty file, is the site's to leave so.
_LIST_SERVICES = r"""cd "$ROOT/" || exit
[ -d run/systemd/system ] || exit 0
for folder in etc run usr/local/lib usr/lib lib; do
  for unit in "$folder"/systemd/system/*.service; do
    [ -e "$unit" ] || continue
    if [ -s "$unit" ]; then state=installed; else state=masked; fi
    printf '%s\t%s\n' "${unit##*/}" "$state"
  done
done"""


def _parse_services(reply: Reply) -> tuple[str, ...]:
    states = dict(reversed(list(tagged_lines(reply))))  # the first folder that has a unit wins
    installed = (unit for unit, state in states.items() if state == "installed")
    return tuple(sorted(unit.removesuffix(".service") for unit in installed))


SERVICES = Probe("services", "systemd's units", lambda _: _LIST_SERVICES, _parse_services)


def node_facts(node: Subject, services: tuple[str, ...]) -> Mapping[str, object]:
    """Text from the node is marked, so that it is never taken for a template."""
    report, fabric = known(node.facts.gpus), node.expected.fabric
    gpus = report.gpus if report else ()
    drivers = {device.driver for device in (known(node.facts.pci) or {}).values()}
    nics = [device.name for device in known(node.facts.rdma) or ()]
    has_mlx5 = "mlx5_core" in drivers or any(name.startswith("mlx5") for name in nics)
    return {
        "fabric": fabric.value if fabric else "unknown",
        "uses_rdma": bool(fabric or has_mlx5) and node.expected.uses_rdma,
        "has_mlx5": has_mlx5,
        "gpu_count": len(gpus),
        "lacks_persistence": any(gpu.persistence == "Disabled" for gpu in gpus),
        "needs_peermem": bool(gpus) and has_mlx5 and _needs_peermem(node),
        "needs_fabric_manager": _status(nvlink_manager, node) not in ("skip", "error"),
        "services": [Unsafe(name) for name in services],
    }


def _needs_peermem(node: Subject) -> bool:
    """Where DMA-BUF or the older nv_peer_mem serves, nvidia_peermem often cannot even be loaded."""
    if not (system := known(node.facts.system)):
        return False
    if system.peer_memory:
        return "nvidia_peermem" in system.peer_memory
    status = _status(gpudirect_module, node)
    # It is skipped until the NICs' driver is loaded.
    return status in ("fail", "warn") or (status == "skip" and not system.has_open_gpu_driver)


def _status(check: Check, node: Subject) -> Status:
    return worst(check.findings(node)).status
