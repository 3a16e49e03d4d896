"""Turns a host's variables into a node: how to reach it, and its settings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from fabverify.documents.schema import Count, Schema, Seconds, Text, as_text, validate
from fabverify.documents.variables import Variables
from fabverify.inventory.patterns import select
from fabverify.inventory.settings import HostName, Settings, read_settings
from fabverify.inventory.store import HostVars, Inventory
from fabverify.model.errors import InputError, Origin
from fabverify.model.target import Become, Target

# Where several spellings are set, the last one here wins, as in Ansible.
_SPELLINGS = {
    "ansible_connection": ("ansible_connection",),
    "ansible_host": ("ansible_host", "ansible_ssh_host"),
    "ansible_port": ("ansible_port", "ansible_ssh_port"),
    "ansible_user": ("ansible_user", "ansible_ssh_user"),
    "ansible_private_key_file": ("ansible_private_key_file", "ansible_ssh_private_key_file"),
    "ansible_password": ("ansible_password", "ansible_ssh_pass", "ansible_ssh_password"),
    "ansible_timeout": ("ansible_timeout", "ansible_ssh_timeout"),
}
CONNECTION_VARIABLES = frozenset(name for names in _SPELLINGS.values() for name in names)
_BECOME_SPELLINGS = {
    "ansible_become_method": ("ansible_become_method",),
    "ansible_become_user": ("ansible_become_user",),
    "ansible_become_password": (
        "ansible_sudo_pass",
        "ansible_become_password",
        "ansible_become_pass",
    ),
}
_YES = ("true", "yes", "on", "1", "y", "t")
_SSH_ARGUMENTS = ("ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args")
_REROUTES = re.compile(r"proxyjump|proxycommand|(?:^|\s)(?-i:-[JF])", re.IGNORECASE)


def _plugin(value: object) -> str:
    name = as_text(value).removeprefix("ansible.builtin.")
    return "ssh" if name in ("smart", "paramiko", "paramiko_ssh") else name


class _Connection(Schema):
    ansible_connection: Annotated[Literal["ssh", "local"], BeforeValidator(_plugin)] = "ssh"
    ansible_host: HostName | None = None
    ansible_port: Annotated[Count, Field(le=65_535)] | None = None
    ansible_user: Text | None = None
    ansible_private_key_file: Text | None = None
    ansible_password: Text | None = None
    ansible_timeout: Seconds = 10
    ansible_become: bool = False
    ansible_become_method: Annotated[Literal["sudo"], BeforeValidator(_plugin)] = "sudo"
    ansible_become_user: Literal["root"] = "root"
    ansible_become_password: Text | None = None


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    target: Target
    settings: Settings
    become: Become = field(default_factory=Become)


def read_node(name: str, variables: Variables, *, may_become: bool = False) -> Node:
    """`may_become` says that a task asks for root, whatever ansible_become is."""
    settings = read_settings(variables)
    spellings: dict[str, tuple[str, ...]] = {**_SPELLINGS, "ansible_become": ("ansible_become",)}
    # Otherwise these are for Ansible's own runs, and may hold what fabverify cannot use or decrypt.
    if may_become or str(variables.get("ansible_become")).lower() in _YES:
        spellings |= _BECOME_SPELLINGS
    written = {key: n for key, names in spellings.items() for n in names if n in variables}
    connection = validate(
        _Connection,
        {key: variables[spelling] for key, spelling in written.items()},
        lambda path: variables.layer[written[str(path[0])]].origin,
    )
    target = Target(
        name=name,
        address=connection.ansible_host or name,
        local=connection.ansible_connection == "local",
        port=connection.ansible_port,
        user=connection.ansible_user,
        key_file=connection.ansible_private_key_file,
        password=connection.ansible_password,
        known_hosts=settings.known_hosts,
        timeout=connection.ansible_timeout,
    )
    become = Become(connection.ansible_become, connection.ansible_become_password)
    return Node(name, target, settings, become)


def gpu_nodes(inventory: Inventory, hostvars: HostVars, hosts: Iterable[str]) -> Iterator[str]:
    """Those of `hosts` that fabverify_nodes selects. A switch is never one."""

    @cache
    def matching(pattern: str, origin: Origin) -> set[str]:
        return set(select(inventory, pattern, origin))

    for host in hosts:
        variables = hostvars[host]
        if "ansible_network_os" in variables:
            continue
        pattern = variables.get("fabverify_nodes")
        if isinstance(pattern, list):
            pattern = ",".join(map(str, pattern))
        if not pattern or host in matching(str(pattern), variables.layer["fabverify_nodes"].origin):
            yield host


def ignored_ssh_arguments(variables: Variables) -> Iterator[str]:
    """A notice for each variable with OpenSSH arguments. One that changes the route is an error."""
    for name in _SSH_ARGUMENTS:
        if variables.get(name):
            origin = variables.layer[name].origin
            if _REROUTES.search(str(variables[name])):
                cause = f"{name}: jump hosts and -F are not supported; run from the bastion"
                raise InputError(origin, cause)
            yield f"{origin}: {name} is not applied"
