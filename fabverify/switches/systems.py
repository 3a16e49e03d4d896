"""The switch operating systems. Each is a row; one whose ports are read also has an adapter."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fabverify.switches import cumulus, eos, formats, sonic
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
    hostname_line: str  # the pattern of the words before the switch's own name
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
        formats.nvue_yaml,
        "system hostname",
        cumulus.ADAPTER,
    ),
    System(
        "sonic",
        ("community_sonic", "edgecore_sonic", "enterprise_sonic", "dell_sonic"),
        "show version",
        r"^SONiC Software Version: +(\S+)",
        "show runningconfiguration all",
        r'"(?:DEVICE_METADATA|PORT|PORT_QOS_MAP)":',
        formats.sonic_json,
        "DEVICE_METADATA localhost hostname",
        sonic.ADAPTER,
    ),
    System(
        "eos",
        ("arista", "arista_eos"),
        "show version",
        r"^Software image version: +(\S+)",
        "show running-config",
        r"^end\s*\Z",
        formats.indented,
        "hostname",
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
        formats.indented,
        "hostname|switchname",
    ),
    System(
        "junos",
        ("juniper", "juniper_junos"),
        "show version | no-more",
        r"^(?:Junos: +|JUNOS .*Software Suite \[)([\w.-]+)",
        "show configuration | display inheritance no-comments | no-more",
        r"^[a-z-]+ \{$",
        formats.braced,
        "system host-name",
    ),
    System(
        "mlnx-os",
        ("mlnxos", "mlnx_os", "onyx", "mellanox_mlnxos"),
        'cli -h "enable" "show version"',
        r"Product release: +(\S+)",
        'cli -h "enable" "show running-config"',
        # One that begins by setting the prefix mode ends by restoring it.
        r"(?s)^## (?:Running|Active saved) database(?!.*temporary prefix(?!.*Persistent prefix))",
        formats.flat,
        "hostname",
    ),
    System(
        "nvos",
        ("nvidia.nvos.httpapi",),
        "nv show system version -o json",
        r'"(?:product-release|image|build-id)": *"([^"]+)"',
        "nv config show",
        r"^- set:",
        formats.nvue_yaml,
        "system hostname",
    ),
)


def system_named(network_os: str) -> System | None:
    names = {network_os.lower(), network_os.lower().rpartition(".")[2]}
    return next((each for each in SYSTEMS if names & {each.name, *each.aliases}), None)
