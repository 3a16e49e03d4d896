"""nccl.transport: did this host send its data over RDMA, or fall back to TCP?"""

from fabverify.model.results import Finding
from fabverify.nccl.runs import HostLog


def judge_transport(log: HostLog | None, *, spans_hosts: bool, wants_rdma: bool) -> Finding:
    if log is None or log.network is None:
        return Finding(
            "error",
            "transport unverified: no NCCL log from this host names a network",
            "Make sure that nothing in the prologue, prefix or launcher hides NCCL's INFO output.",
        )
    if log.carrier == "tcp":
        return (
            _on_tcp(log, spans_hosts)
            if wants_rdma
            else Finding("pass", "uses TCP; there is no RDMA fabric")
        )
    if log.carrier == "unrecognised":
        message = f"uses the network {log.network}, which is not known to be RDMA"
        return Finding("warn", message, "Check that this plugin is the intended one.")
    if log.cross_node_nvlink and not log.routes:
        return Finding("pass", f"data crossed NVLink; {log.network} stood by")
    if spans_hosts and log.carrier == "rdma" and log.plain_channels and not log.gdr_channels:
        remedy = "Load nvidia_peermem or use the open driver (DMA-BUF); check NCCL_NET_GDR_LEVEL."
        return Finding("warn", f"RDMA ({log.network}) without GPUDirect", remedy)
    return Finding("pass", f"uses {log.network}{' with GPUDirect' if log.gdr_channels else ''}")


def _on_tcp(log: HostLog, spans_hosts: bool) -> Finding:
    reason = log.hints[0] if log.hints else None
    because = f": {reason.cause}" if reason else ""
    remedy = reason.remedy if reason else "Read the NET/ lines of its NCCL log in the evidence."
    if spans_hosts and (log.routes or not log.cross_node_nvlink):
        return Finding("fail", f"socket fallback to TCP{because}", remedy)
    return Finding(
        "warn", f"chose TCP sockets, so jobs across nodes will fall back{because}", remedy
    )
