"""AWS's Elastic Fabric Adapter, which NCCL reaches through libfabric and a plugin."""

from collections.abc import Iterator

from fabverify.checks.check import Subject, check
from fabverify.checks.rdma import present_nics
from fabverify.facts.probe import need
from fabverify.model.results import Finding

_INSTALL = "Run AWS's EFA installer where jobs run"


@check("efa.provider", "`fi_info -p efa`, as a job")
def efa_provider(node: Subject) -> Iterator[Finding]:
    """libfabric's efa provider can open every EFA device.

    A distribution's libfabric may lack the provider, and NCCL then uses TCP.
    """
    wanted = len(present_nics(node, "efa"))
    found = need(node.facts.efa_domains)
    if found < wanted:
        message = f"libfabric can open {found} of {wanted} EFA devices"
        remedy = f"{_INSTALL}, and pass every /dev/infiniband/uverbs* into the container."
        yield Finding("fail", message, remedy, value=found, low=wanted, unit="devices")
    else:
        yield Finding("pass", f"libfabric can open {found} EFA devices")


@check("efa.plugin", "the library path, as a job")
def efa_plugin(node: Subject) -> Iterator[Finding]:
    """NCCL can find a network plugin.

    NCCL has no EFA transport of its own.
    """
    present_nics(node, "efa")
    plugins = [
        p for name, p in need(node.facts.libraries).items() if name.startswith("libnccl-net")
    ]
    named = need(node.facts.nccl_env).get("NCCL_NET_PLUGIN")
    if plugins or (named and named.value.startswith("/") and not named.is_unreadable_file):
        yield Finding("pass", f"found: {plugins[0] if plugins else named and named.value}")
    else:
        remedy = f"{_INSTALL}, and add aws-ofi-nccl's lib folder to LD_LIBRARY_PATH."
        yield Finding("fail", "no libnccl-net plugin is found, so NCCL will use TCP", remedy)
