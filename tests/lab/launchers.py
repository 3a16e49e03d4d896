"""Small nodes for the launchers' tests: two GPUs each, and a PyTorch that is only its libnccl."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

from fabverify.demo import printouts
from fabverify.demo.node import Nic, SimulatedNode
from tests.lab.lab import COMPUTE_NICS, HERE, HOSTS, write
from tests.support import Outcome

PYTHON = "/usr/bin/python3"  # the lab's login user cannot reach a Python under /root
ENVIRONMENT = "/run/lab/torch"
HAS_PYTORCH = (
    f"export PATH=$PATH:{ENVIRONMENT}/bin LD_LIBRARY_PATH={ENVIRONMENT}/driver "
    f"STAND_IN_FOLDER={ENVIRONMENT}/meetings\n"
)


def build_environment(folder, python=PYTHON):
    """A virtual environment with libnccl where pip puts it. Both names lead to one library."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    nccl = packages / "nvidia/nccl/lib/libnccl.so.2"
    for each in (nccl.parent, packages / "torch", folder / "driver", folder / "meetings"):
        each.mkdir(parents=True)
    (folder / "meetings").chmod(0o1777)
    command = ["gcc", "-O2", "-shared", "-fPIC", "-pthread", HERE / "stand_in_gpu.c", "-o", nccl]
    subprocess.run(command, check=True)
    (folder / "driver/libcuda.so.1").symlink_to(os.path.relpath(nccl, folder / "driver"))


def install_pytorch(lab):
    if not (lab.folder / "torch").exists():
        build_environment(lab.folder / "torch")


def shrink(lab, host, gpus=2):
    """It keeps so many GPUs, and a compute NIC for each."""
    folder = lab.host(host)
    xml = (folder / "nvidia-smi.xml").read_text()
    for gpu in re.findall(r"\t<gpu id.*?</gpu>\n", xml, re.DOTALL)[gpus:]:
        xml = xml.replace(gpu, "")
    write(folder / "nvidia-smi.xml", xml)
    node = replace(SimulatedNode(host, nics=tuple(map(Nic, COMPUTE_NICS[:gpus]))), gpus=gpus)
    write(folder / "nvlink -s", printouts.nvlink_status(node))
    write(folder / "nvlink -e", printouts.nvlink_errors(node))
    write(folder / "topo -m", printouts.topology(node))
    for nic in COMPUTE_NICS[gpus:]:
        shutil.rmtree(folder / "class/infiniband" / nic, ignore_errors=True)


def with_two_gpus(lab):
    """The arguments for such nodes. Starting ranks is most of what these tests cost."""
    for host in HOSTS:
        shrink(lab, host)
    ranges = {"nccl.bandwidth": {"node": 400, "pair": 300, "all": 300}}
    hardware = {"fabverify_gpu_count": 2, "fabverify_rdma_devices": COMPUTE_NICS[:2]}
    return "-e", json.dumps({"fabverify_checks": ranges, **hardware})


def playbook(folder, *benchmarks):
    """Short sweeps with a range of their own. A benchmark is a scope, or its arguments."""
    sizes = {"min_size": "16MiB", "max_size": "32MiB", "busbw": {"low": 80}}
    tasks = [{"nccl": sizes | (b if isinstance(b, dict) else {"scope": b})} for b in benchmarks]
    tasks.append({"check": "load.memlock"})
    write(folder / "playbook.yml", json.dumps([{"hosts": "all", "tasks": tasks}]))
    return ["-p", folder / "playbook.yml"]


def inventory(folder, hosts, **variables):
    """`hosts` is a range, or each host's variables."""
    hosts = hosts if isinstance(hosts, dict) else {hosts: None}
    group = {"hosts": hosts, "vars": {"fabverify_memlock": "1MiB", **variables}}
    write(folder / "inventory.yml", json.dumps({"gpu": group}))
    return folder / "inventory.yml"


def start(lab, output, *arguments, env=None):
    """`fabverify run`, as ops wherever it logs in."""
    command = lab.inside(sys.executable, "-m", "fabverify", "run", *arguments)
    command.remove("-p")  # so that signals reach it
    return subprocess.Popen(
        [*command, "-u", "ops", "-o", output / "run"],
        env={"PATH": os.environ["PATH"], "HOME": str(lab.home), **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        text=True,
    )


def finish(process, output):
    text, _ = process.communicate(timeout=300)
    assert "Traceback" not in text, text
    return Outcome(process.returncode, text, output / "run")


def run(lab, output, *arguments, **options):
    return finish(start(lab, output, *arguments, **options), output)
