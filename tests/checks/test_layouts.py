"""Which NICs are taken for compute NICs on servers of other layouts, with nothing declared."""

from dataclasses import replace

import pytest

from fabverify.checks.catalog import checks_matching
from fabverify.facts.pci import Link, PciDevice
from fabverify.facts.rdma import Port, RdmaDevice, parse_rdma
from fabverify.remote.script import Reply
from tests.checks.bench import assert_problems

LINKS = checks_matching(["rdma.devices", "rdma.link", "gpudirect.affinity"])
GEN5 = Link(32, 16)


def nic(name, *, near=None, rate=400, port=0, board="compute", is_vf=False, **changes):
    """It is on the card numbered as in its name, and on the switch of the GPU `near`."""
    state = changes.pop("state", "ACTIVE" if rate else "DOWN")
    fabric = changes.pop("fabric", "ib")
    link = Port(1, state, "LinkUp" if rate else "Polling", fabric, rate or 10)
    address = f"0001:{name:02}:00.{port}"
    device = RdmaDevice(
        f"nic{name}p{port}", address, board, fabric, "usable", (link,), chip="MT4129"
    )
    return replace(device, **changes), near, is_vf


def rails(*, near=True, **changes):
    return [nic(n, near=n if near else None, **changes) for n in range(8)]


def add(bench, nics, gpus=8, is_container=False):
    name = bench.add()
    settings, facts = bench.nodes[name]
    pci = {address: device for address, device in facts.pci.items() if device.is_gpu}
    places = list(pci.values())
    for device, near, is_vf in nics:
        bridges = () if near is None else places[near].bridges[:2]
        pci[device.pci] = PciDevice(
            device.pci, bridges, False, False, None, GEN5, GEN5, GEN5, None, is_vf
        )
    if not is_container:
        pci = {address: device for address, device in pci.items() if device not in places[gpus:]}
    changes = {
        "rdma": tuple(device for device, _, _ in nics),
        "gpus": replace(facts.gpus, gpus=facts.gpus.gpus[:gpus]),
        "daemons": replace(facts.daemons, are_visible=not is_container),
    }
    bench.nodes[name] = (settings, replace(facts, pci=pci, **changes))
    return name


FRONT = nic(20, rate=100, board="front", fabric="roce", chip="MT4125")
STORAGE = [
    nic(n, near=n - 8, rate=r, port=p, board="dual")
    for n in (8, 12)
    for p, r in enumerate((200, 0))
]
LAYOUTS = {
    "a DGX, with storage NICs on its GPUs' switches": ([*rails(), *STORAGE], []),
    "a storage NIC does not stand in for a missing one": (
        [*rails()[1:], *STORAGE],
        ["warn gpudirect.affinity: .*GPU0"],
    ),
    "a replacement card of another brand": ([*rails()[1:], nic(0, near=0, board="oem")], []),
    "the same, with no link": (
        [*rails()[1:], nic(0, near=0, board="oem", rate=0)],
        ["fail rdma.link nic0p0"],
    ),
    "two ports on each card": ([*rails(rate=200), *rails(rate=200, port=1)], []),
    "bonds": ([(replace(d, name=f"bond{n}"), n, v) for d, n, v in rails(rate=200)], []),
    "a host with virtual functions for pods": (
        [*rails(), *rails(port=2, is_vf=True)[:3], *rails(port=2, is_vf=True, rate=0)[3:]],
        [],
    ),
    "a pod that is given them": ([*rails(access="missing"), *rails(port=2, is_vf=True)], []),
    "a guest with a front-end NIC": ([*rails(near=False), FRONT], []),
    "a guest with one dead link": (
        [nic(0, rate=0), *rails(near=False)[1:], FRONT],
        ["fail rdma.link nic0p0"],
    ),
    "a guest with every link dead": (
        [*rails(near=False, rate=0, chip="MT4126"), FRONT],
        ["fail rdma.link .*DOWN"] * 8,
    ),
    "a PCIe server with no subnet manager": (
        [nic(0, state="INIT"), FRONT],
        ["fail rdma.link nic0p0: port is INIT"],
    ),
    "a PCIe server with a dead link": ([nic(0, rate=0), FRONT], ["fail rdma.link nic0p0"]),
    "a PCIe server with an unused card": ([nic(0), nic(1, rate=0, board="spare")], []),
    "one rail at half rate": (
        [nic(0, near=0, rate=200), *rails()[1:]],
        ["fail rdma.link nic0p0: link runs at 200 Gb/s, expected 400"],
    ),
    "a slower ninth NIC, which may be for storage": (
        [*rails(), nic(8, near=0, rate=200)],
        ["warn rdma.link nic8p0"],
    ),
    "a workstation's unplugged card": ([nic(0, rate=0)], ["warn rdma.link nic0p0"]),
}


@pytest.mark.parametrize(("nics", "patterns"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_lone_node(bench, nics, patterns):
    assert_problems(bench.problems(add(bench, nics), LINKS), patterns)


def test_a_container_needs_only_the_nics_beside_its_gpus(bench):
    nics = [*rails()[:2], *rails(access="missing")[2:]]
    assert bench.problems(add(bench, nics, gpus=2, is_container=True), LINKS) == []


def test_a_port_that_is_slower_on_every_node_only_warns(bench):
    name, *_ = [add(bench, [*rails(), nic(8, near=0, rate=200)]) for _ in range(3)]
    assert_problems(bench.problems(name, LINKS), ["warn rdma.link nic8p0: .*200 Gb/s"])


@pytest.mark.parametrize(("others_rate", "status"), [(400, "fail"), (200, "warn")])
def test_one_rail_at_half_rate_on_one_of_two_nodes_or_on_both(bench, others_rate, status):
    name, _ = (add(bench, [nic(0, near=0, rate=r), *rails()[1:]]) for r in (200, others_rate))
    assert_problems(bench.problems(name, LINKS), [f"{status} rdma.link nic0p0: .*200 Gb/s"])


def test_two_nodes_with_unlike_counts_fail_and_neither_is_accused(bench):
    one, other = add(bench, rails(near=False)), add(bench, rails(near=False)[1:])

    assert bench.problems(one, LINKS) == bench.problems(other, LINKS)
    assert_problems(bench.problems(one, LINKS), ["fail rdma.devices: the nodes are split"])


def test_the_management_twin_of_a_connectx_8_is_no_nic():
    sysfs = "".join(f"/sys/class/infiniband/{name}/board_id\tb\n" for name in ("mlx5_0", "smi0"))
    assert [device.name for device in parse_rdma(Reply(sysfs, 0))] == ["mlx5_0"]


def test_speed_and_width_are_negotiated_apart():
    assert Link(16, 16).in_slot(Link(32, 8)) == Link(16, 8)


def changed(bench, name, fact, **changes):
    settings, facts = bench.nodes[name]
    bench.nodes[name] = (
        settings,
        replace(facts, **{fact: replace(getattr(facts, fact), **changes)}),
    )


def test_a_tray_left_out_of_its_racks_partition(bench):
    names = [bench.add() for _ in range(3)]
    for name, partition in zip(names, (7, 2, 2), strict=True):
        gpus = bench.nodes[name][1].gpus.gpus
        gpus = tuple(replace(gpu, nvlink_domain=f"rack/{partition}") for gpu in gpus)
        changed(bench, name, "gpus", gpus=gpus)

    odd, usual = (
        bench.findings(name, checks_matching(["nvlink.domain"]))[0][1] for name in names[:2]
    )

    assert (odd.status, usual.status) == ("warn", "pass")
    assert "alone in NVLink partition 7" in odd.message


@pytest.mark.parametrize(
    ("field", "usual", "odd", "pattern"),
    [
        ("numa_nodes", 2, 8, "warn host.cpu NUMA: .*is 8, its peers have 2"),
        ("cpu_model", "A", "B", "warn host.cpu model"),
        ("nvme_drives", 8, 7, "warn host.disk NVMe: .*is 7, its peers have 8"),
    ],
)
def test_the_odd_host(bench, field, usual, odd, pattern):
    for value in (usual, usual, odd):
        changed(bench, name := bench.add(), "system", **{field: value})
    assert_problems(bench.problems(name), [pattern])
