"""Cumulus Linux 5: state from NVUE's JSON, and QoS from its applied configuration."""

from collections.abc import Iterator, Mapping
from typing import Any

from fabverify.switches.config import Config, numbers
from fabverify.switches.ports import (
    BY_TOP_BITS,
    DISCARDS,
    ERRORS,
    FLAPS,
    PAUSES_IN,
    PAUSES_OUT,
    PRIORITIES,
    Adapter,
    Neighbour,
    PortQos,
    SwitchPort,
    fec_of,
    gbps_of,
    json_object,
    totals,
    whole_number,
)

_GLOBAL = "default-global"
_OFF = ("off", "disable", "disabled")
# What `nv set qos roce` stands for.
_ROCE_PRIORITY = 3
_ROCE_CLASSES = {priority: priority if priority in (3, 6) else 0 for priority in PRIORITIES}


def parse_ports(replies: Mapping[str, str], config: Config) -> list[SwitchPort]:
    lldp, pauses = json_object(replies["lldp"]), json_object(replies.get("pauses", "{}"))
    return [
        SwitchPort(
            name,
            up=_is_up(port["link"]),
            gbps=gbps_of(port["link"].get("speed")),
            mtu=whole_number(port["link"].get("mtu")),
            fec=fec_of(port["link"].get("fec") or config.value("interface", name, "link", "fec")),
            qos=_qos(name, config),
            neighbours=tuple(_neighbours(lldp.get(name, {}))),
            counters=_counters(port["link"].get("stats", {}), pauses.get(name, {})),
            is_error_disabled=port["link"].get("protodown") in ("enabled", "on"),
        )
        for name, port in json_object(replies["interfaces"]).items()
        if name.startswith("swp") and "." not in name and "link" in port
    ]


def _is_up(link: Mapping[str, Any]) -> bool:
    return link["oper-status"] == "up" if "oper-status" in link else "up" in link["state"]


def _neighbours(port: Mapping[str, Any]) -> Iterator[Neighbour]:
    for name, neighbour in port.get("lldp", {}).get("neighbor", {}).items():
        far = neighbour.get("port", {})
        system = neighbour.get("chassis", {}).get("system-name", name)
        yield Neighbour(system, far.get("name", ""), far.get("description", ""))


def _counters(stats: Mapping[str, object], roce: Mapping[str, Any]) -> dict[str, int]:
    roce = roce.get("qos", {}).get("roce", {}).get("counters", roce)

    def pauses(way: str) -> object:
        return roce.get(f"{way}-stats", {}).get(f"{way}-pfc-stats", {}).get("pause-packets")

    return totals(
        {
            ERRORS: [stats.get("in-errors"), stats.get("out-errors")],
            # in-drops also counts what is dropped on purpose, such as a packet with no route.
            DISCARDS: [stats.get("out-drops")],
            FLAPS: [stats.get("carrier-transitions")],
            PAUSES_IN: [pauses("rx")],
            PAUSES_OUT: [pauses("tx")],
        }
    )


def _assigned(table: Config, field: str) -> dict[int, int]:
    """From `26,28 switch-priority 4` and the like."""
    values = {key: whole_number(table.value(key, field)) for key in table}
    return {n: value for key, value in values.items() if value is not None for n in numbers([key])}


def _qos(name: str, config: Config) -> PortQos:
    qos, roce = config.under("qos"), config.under("qos", "roce")
    has_roce = bool(roce) and (roce.value("enable") or roce.value("state")) not in _OFF

    def profile(kind: str) -> tuple[Config, bool]:
        """The port's profile, and whether it is the one that the RoCE mode fills in."""
        chosen = config.value("interface", name, "qos", kind, "profile") or _GLOBAL
        return qos.under(kind, chosen), has_roce and chosen == _GLOBAL

    mapping, is_preset = profile("mapping")
    trust = mapping.value("trust") or ("both" if is_preset else "l2")

    pfc, is_preset = profile("pfc")
    is_lossless = is_preset and roce.value("mode") in (None, "lossless")
    paused = numbers(pfc.under("switch-priority")) or frozenset([_ROCE_PRIORITY] * is_lossless)
    is_one_way = pfc.value("rx") in _OFF or pfc.value("tx") in _OFF

    congestion, is_preset = profile("congestion-control")
    marking = {0, _ROCE_CLASSES[_ROCE_PRIORITY]} if is_preset else {0}
    for queue in congestion.under("traffic-class"):
        if state := congestion.value("traffic-class", queue, "ecn"):
            marking = marking - numbers([queue]) if state in _OFF else marking | numbers([queue])
    queues = dict(_ROCE_CLASSES) if has_roce else {priority: priority for priority in PRIORITIES}
    remapped = qos.under("egress-queue-mapping", _GLOBAL, "switch-priority")
    queues |= _assigned(remapped, "traffic-class")

    return PortQos(
        trusts_dscp=trust in ("l3", "both"),
        trusts_pcp=trust in ("l2", "both"),
        priority_of_dscp=BY_TOP_BITS | _assigned(mapping.under("dscp"), "switch-priority"),
        pfc=frozenset() if is_one_way else paused,
        ecn=frozenset(priority for priority, queue in queues.items() if queue in marking),
    )


ADAPTER = Adapter(
    {"interfaces": "nv show interface -o json", "lldp": "nv show interface lldp-detail -o json"},
    {"pauses": "nv show interface qos-roce-counters -o json"},
    parse_ports,
)
