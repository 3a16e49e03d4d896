"""The switch operating systems. Each is a row; one whose ports are read also has an adapter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fabverify.switches import config, cumulus, eos, sonic
from fabverify.switches.config import Line
from fabverify.switches.ports import Adapter


@dataclass(frozen=True, slots=True)
class System:
    name: str  # also names its rule template
    aliases: tuple[str, ...]  # for ansible_network_os, with or without a collection before it
    version_command: str
    version_pattern: str
    config_command: str
    config_pattern: str  # what only a configuration has; its last line, where that is fixed
    config_lines: Callable[[str], Iterable[Line]]
    adapter: Adapter | None = None
    enable: str = ""  # goes before each command if ansible_become is set


SYSTEMS = (
    System(
        "cumulus",
        ("cumulus_linux", "cumulus-linux", "nvue", "nvidia.nvue.httpapi"),
        "cat /etc/os-release",
        r'^VERSION="Cumulus Linux ([^"]+)"',
        "nv config show",
        r"^- set:",
        config.nvue_yaml,
        cumulus.ADAPTER,
    ),
    System(
        "sonic",
        ("community_sonic", "edgecore_sonic", "enterprise_sonic", "dell_sonic"),
        "show version",
        r"^SONiC Software Version: +(\S+)",
        "show runningconfiguration all",
        r'"(?:DEVICE_METADATA|PORT|PORT_QOS_MAP)":',
        config.sonic_json,
        sonic.ADAPTER,
    ),
    System(
        "eos",
        ("arista", "arista_eos"),
        "show version",
        r"^Software image version: +(\S+)",
        "show running-config",
        r"^end\s*\Z",
        config.indented,
        eos.ADAPTER,
        enable="enable\n",
    ),
    System(
        "nxos",
        ("nx-os", "cisco_nxos"),
        "show version",
        r"^ +(?:NXOS|system): +version (\S+)",
        "show running-config",
        r"^version \d",
        config.indented,
    ),
    System(
        "junos",
        ("juniper", "juniper_junos"),
        "show version | no-more",
        r"^(?:Junos: +|JUNOS .*Software Suite \[)([\w.-]+)",
        "show configuration | display inheritance no-comments | no-more",
        r"^[a-z-]+ \{$",
        config.braced,
    ),
    System(
        "mlnx-os",
        ("mlnxos", "mlnx_os", "onyx", "mellanox_mlnxos"),
        'cli -h "enable" "show version"',
        r"Product release: +(\S+)",
        'cli -h "enable" "show running-config"',
        r"^## (?:Running|Active saved) database",
        config.flat,
    ),
    System(
        "nvos",
        ("nvidia.nvos.httpapi",),
        "nv show system version -o json",
        r'"(?:product-release|image|build-id)": *"([^"]+)"',
        "nv config show",
        r"^- set:",
        config.nvue_yaml,
    ),
)


def system_named(network_os: str) -> System | None:
    names = {network_os.lower(), network_os.lower().rpartition(".")[2]}
    return next((each for each in SYSTEMS if names & {each.name, *each.aliases}), None)
