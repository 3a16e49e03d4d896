"""Stand-ins for ib_write_bw and ib_write_lat. A sweep starts hundreds, so they are plain shell."""

import shlex
from pathlib import Path

from fabverify.demo.node import Nic, SimulatedNode
from fabverify.demo.stand_ins.physics import nic_rate

# Each NIC's `state` is a file in its node's tree. A client's last argument is the server's name.
_START = r"""[ "$1" != --help ] || { echo '--report_gbits --use_cuda=<cuda device id>'; exit; }
for word; do [ "$last" != -d ] || nic=$word; before=$last last=$word; done
read -r own <@ROOT@"/var/perftest $nic"
case $own in *[!0-9]*) echo "$own" >&2; exit 1 ;; esac
case $before$last in -i*) echo '* Waiting for client to connect... *'; exit ;; esac
read -r peer <@ROOT@"/../$last/var/perftest $nic"
case $peer in *[!0-9]*) echo 'Unable to read from socket/rdma_cm' >&2; exit 1 ;; esac
"""
_TABLES = {
    "ib_write_bw": """
echo ' #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]'
echo " 1048576    69000          0.00               $((own < peer ? own : peer)).12   0.046" """,
    "ib_write_lat": """
echo ' #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec]'
echo ' 2      1000        1.71        4.02        1.83            1.85        0.06' """,
}


def script(program: str, root: Path) -> str:
    return _START.replace("@ROOT@", shlex.quote(str(root))) + _TABLES[program]


def state(node: SimulatedNode, nic: Nic) -> str:
    """The Gb/s that the NIC can carry, or perftest's words for why it cannot."""
    if not node.has_verbs_provider:
        return "Unable to find the Infiniband/RoCE device\n"
    if node.memlock:
        return "Couldn't allocate MR\n"
    return f"{nic_rate(nic) * 8 / 1e9:.0f}\n"
