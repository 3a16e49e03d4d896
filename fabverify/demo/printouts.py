"""What a simulated node's programs print, in the formats of the real ones."""

import json
import uuid
from collections.abc import Iterator

from fabverify.demo.node import SICK_GPU, Nic, SimulatedNode
from fabverify.demo.pci import gpu_address

_MODEL = "NVIDIA H100 80GB HBM3"
_PROCESS = """<process_info>
        <pid>48211</pid><type>C</type><process_name>/opt/conda/bin/python</process_name>
      </process_info>"""


def unique(node: SimulatedNode, part: str) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_DNS, f"{part}.{node.name}")


def runs_fabric_manager(node: SimulatedNode) -> bool:
    return node.fabric_manager == node.driver


def nvidia_smi_xml(node: SimulatedNode) -> str:
    return f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
  <driver_version>{node.driver}</driver_version>
  <cuda_version>12.4</cuda_version>
  <attached_gpus>{node.gpus}</attached_gpus>
{"".join(_gpu_xml(node, index) for index in range(node.gpus))}</nvidia_smi_log>
"""


def _gpu_xml(node: SimulatedNode, index: int) -> str:
    errors, is_hot = (node.ecc_errors, node.throttled) if index == SICK_GPU else (0, False)
    state, status = (
        ("Completed", "Success") if runs_fabric_manager(node) else ("In Progress", "N/A")
    )
    thermal = "clocks_event_reason_hw_thermal_slowdown"
    return f"""  <gpu id="0000{gpu_address(index).upper()}">
    <product_name>{_MODEL}</product_name>
    <persistence_mode>Enabled</persistence_mode>
    <mig_mode><current_mig>Disabled</current_mig></mig_mode>
    <uuid>GPU-{unique(node, f"gpu{index}")}</uuid>
    <vbios_version>96.00.99.00.01</vbios_version>
    <board_part_number>692-2G520-0200-000</board_part_number>
    <gpu_virtualization_mode><virtualization_mode>None</virtualization_mode></gpu_virtualization_mode>
    <pci><pci_gpu_link_info>
      <pcie_gen><max_link_gen>5</max_link_gen><current_link_gen>5</current_link_gen></pcie_gen>
      <link_widths>
        <max_link_width>16x</max_link_width><current_link_width>16x</current_link_width>
      </link_widths>
    </pci_gpu_link_info></pci>
    <performance_state>P0</performance_state>
    <clocks_event_reasons>
      <clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
      <{thermal}>{"Active" if is_hot else "Not Active"}</{thermal}>
    </clocks_event_reasons>
    <fb_memory_usage>
      <total>81559 MiB</total><used>{70212 if node.busy else 0} MiB</used>
    </fb_memory_usage>
    <compute_mode>Default</compute_mode>
    <ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
    <ecc_errors><volatile><dram_uncorrectable>{errors}</dram_uncorrectable></volatile></ecc_errors>
    <remapped_rows>
      <remapped_row_pending>{"Yes" if errors else "No"}</remapped_row_pending>
      <remapped_row_failure>No</remapped_row_failure>
    </remapped_rows>
    <temperature>
      <gpu_temp>{90 if is_hot else 31} C</gpu_temp>
      <gpu_temp_tlimit>{-3 if is_hot else 56} C</gpu_temp_tlimit>
    </temperature>
    <gpu_power_readings>
      <current_power_limit>700.00 W</current_power_limit>
      <default_power_limit>700.00 W</default_power_limit>
    </gpu_power_readings>
    <fabric><state>{state}</state><status>{status}</status></fabric>
    <processes>{_PROCESS if node.busy else ""}</processes>
  </gpu>
"""


def _by_link(node: SimulatedNode, *, errors: bool) -> Iterator[str]:
    for index in range(node.gpus):
        yield f"GPU {index}: {_MODEL} (UUID: GPU-{unique(node, f'gpu{index}')})\n"
        for link in range(18):
            if index == SICK_GPU and link >= node.nvlinks:
                yield "" if errors else f"\t Link {link}: <inactive>\n"
            elif errors:
                yield from (
                    f"\t Link {link}: {k} Errors: 0\n" for k in ("Replay", "Recovery", "CRC")
                )
            else:
                yield f"\t Link {link}: 26.562 GB/s\n"


def nvlink_status(node: SimulatedNode) -> str:
    return "".join(_by_link(node, errors=False))


def nvlink_errors(node: SimulatedNode) -> str:
    return "".join(_by_link(node, errors=True))


def topology(node: SimulatedNode) -> str:
    def path(one: int, other: int) -> str:
        return " X " if one == other else f"NV{node.nvlinks if SICK_GPU in (one, other) else 18}"

    gpus = range(node.gpus)
    rows = [["", *(f"GPU{index}" for index in gpus), "CPU Affinity"]]
    rows += [[f"GPU{one}", *(path(one, other) for other in gpus), "0-223"] for one in gpus]
    return "".join("\t".join(row) + "\n" for row in rows)


def dmesg(node: SimulatedNode) -> str:
    log = f"[    0.000000] Linux version {node.kernel}\n"
    if node.xid:
        place = gpu_address(SICK_GPU).partition(".")[0]
        log += (
            f"[80211.402113] NVRM: Xid (PCI:{place}): {node.xid}, pid='<unknown>', name=<unknown>\n"
        )
    return log


def ibv_devinfo(node: SimulatedNode) -> str:
    return "".join(
        f"hca_id:\t{nic.name}\n\t\tport:\t1\n"
        f"\t\t\tstate:\t\t\t{'PORT_ACTIVE (4)' if nic.up else 'PORT_DOWN (1)'}\n"
        f"\t\t\tactive_mtu:\t\t{nic.mtu} ({nic.mtu.bit_length() - 8})\n\n"
        for nic in node.nics
    )


def mlxlink(nic: Nic) -> str:
    rows = {
        "State": "Active" if nic.up else "Polling",
        "Width": "4x",
        "Status Opcode": "0",
        "Temperature [C]": "48 [-5..75]",
        "Rx Power Current [dBm]": "1.1,0.9,1.2,1.0 [-8..6]",
        "Effective Physical BER": nic.bit_error_rate,
    }
    return "".join(f"{name:32}: {value}\n" for name, value in rows.items())


def dcgmi_diag(node: SimulatedNode) -> str:
    results: list[dict[str, object]] = [
        {"entity_group": "GPU", "entity_id": index, "status": "Pass"} for index in range(node.gpus)
    ]
    if node.ecc_errors:
        warnings = [{"warning": "A pending row remap was found."}]
        results[SICK_GPU] |= {"status": "Fail", "warnings": warnings}
    categories = [{"category": "Hardware", "tests": [{"name": "memory", "results": results}]}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}}, indent=2)
