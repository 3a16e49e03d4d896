"""The JSON that `ansible-inventory --list` and inventory programs print."""

from fabverify.documents.variables import layer_of
from fabverify.inventory.store import Inventory
from fabverify.inventory.yaml_format import as_table, group_body
from fabverify.model.errors import InputError, Origin


def add_listing(inventory: Inventory, document: object, origin: Origin) -> list[str]:
    """Returns the hosts that it names."""
    listing = as_table(document, origin, "the inventory")
    hosts: dict[str, None] = {}
    for name, value in listing.items():
        if name == "_meta":
            continue
        body = {"hosts": value} if isinstance(value, list) else group_body(name, value, origin)
        group = inventory.add_group(name, origin)
        group.inline.update(layer_of(as_table(body.get("vars"), origin, f"vars of group {name}")))
        for host in _names(body.get("hosts"), origin, f"hosts of group {name}"):
            hosts[inventory.add_host(host, origin, name).name] = None
        for child in _names(body.get("children"), origin, f"children of group {name}"):
            inventory.add_group(child, origin, name)
    meta = as_table(listing.get("_meta"), origin, "_meta")
    for host, value in as_table(meta.get("hostvars"), origin, "_meta.hostvars").items():
        if host in hosts:
            variables = as_table(value, origin, f"the variables of {host}")
            inventory.hosts[host].inline.update(layer_of(variables))
    return list(hosts)


def _names(value: object, origin: Origin, what: str) -> list[str]:
    names = [] if value is None else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InputError(origin, f"{what} must be a list of names")
    return names
