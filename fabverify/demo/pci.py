"""A simulated node's PCI tree: for each GPU a switch, with the GPU and a NIC behind it."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

from fabverify.demo.node import SimulatedNode

_FIRST_BUSES = (0x15, 0x27, 0x37, 0x59, 0x97, 0xA7, 0xB7, 0xD7)
_ACS_REDIRECTING = 0x001D


@dataclass(frozen=True)
class Device:
    folder: str
    files: dict[str, str | bytes]

    @property
    def address(self) -> str:
        return self.folder.rpartition("/")[2]


def gpu_address(index: int) -> str:
    return f"0000:{_FIRST_BUSES[index] + 3:02x}:00.0"


def nic_address(index: int) -> str:
    return f"0000:{_FIRST_BUSES[index] + 4:02x}:00.0"


def pci_devices(node: SimulatedNode) -> Iterator[Device]:
    for index, bus in enumerate(_FIRST_BUSES):
        root_port = f"sys/devices/pci0000:{bus:02x}/0000:{bus:02x}:01.0"
        switch = f"{root_port}/0000:{bus + 1:02x}:00.0"
        to_gpu, to_nic = (f"{switch}/0000:{bus + 2:02x}:0{port}.0" for port in (0, 1))
        # Root ports redirect on healthy servers too: nothing between a GPU and its NIC crosses one.
        yield _bridge(root_port, _ACS_REDIRECTING)
        yield _bridge(switch, 0)
        for port in (to_gpu, to_nic):
            yield _bridge(port, _ACS_REDIRECTING if node.has_acs else 0)
        if index < node.gpus:
            yield Device(
                f"{to_gpu}/{gpu_address(index)}", {"vendor": "0x10de", "class": "0x030200"}
            )
        if index < len(node.nics):
            files: dict[str, str | bytes] = {
                "vendor": "0x15b3",
                "class": "0x020700",
                "current_link_speed": "32.0 GT/s PCIe",
                "max_link_speed": "32.0 GT/s PCIe",
                "current_link_width": str(node.nics[index].pcie_lanes),
                "max_link_width": "16",
            }
            yield Device(f"{to_nic}/{nic_address(index)}", files)
    yield Device("sys/devices/pci0000:80/0000:83:00.0", {"vendor": "0x10de", "class": "0x068000"})


def _bridge(folder: str, acs_control: int) -> Device:
    """Its extended capabilities are Advanced Error Reporting at 0x100, and then ACS at 0x148."""
    config = bytearray(0x150)
    struct.pack_into("<I", config, 0x100, 0x148 << 20 | 1 << 16 | 0x0001)
    struct.pack_into("<IHH", config, 0x148, 1 << 16 | 0x000D, 0x005F, acs_control)
    return Device(folder, {"vendor": "0x1000", "class": "0x060400", "config": bytes(config)})
