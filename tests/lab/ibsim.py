"""A subnet in Debian's ibsim, with the real opensm and infiniband-diags. It needs no root.

Four nodes have four adapters each, under four leaves and two spines. Only the nodes' sysfs is made
up. On each, the programs are wrappers that attach the real ones to the adapter that -C names.
"""

import os
import shutil
import subprocess
import time
from glob import glob

import yaml

from fabverify.demo.tree import link_utilities
from tests.lab.lab import write
from tests.support import DATA, fabverify

HOSTS = ["node01", "node02", "node03", "node04"]
NICS = [f"mlx5_{rail}" for rail in range(4)]
DIAGS = ("ibnetdiscover", "iblinkinfo", "ibqueryerrors", "sminfo", "saquery")
TOPOLOGY = (DATA / "ibsim/fabric.topo").read_text()
SEARCHED = f"{os.environ['PATH']}:/usr/sbin"
LIBRARY = next(iter(glob("/usr/lib/*/umad2sim/libumad2sim.so")), None)  # noqa: PTH207

# The library crashes a program about once in some hundred runs.
WRAPPER = """#!/bin/sh
cd {folder} && read -r guid <{root}/sys/class/infiniband/$2/sim_host && shift 4 || exit
for _ in 1 2 3; do
  said=$(SIM_HOST=$guid IBSIM_SOCKNAME={socket} LD_PRELOAD={library} {program} "$@")
  status=$?
  [ "$status" -gt 128 ] && [ "$status" != 255 ] || break
done
printf '%s\\n' "$said"
exit "$status"
"""
PLAYBOOK = """
- hosts: all
  tasks:
    - check: [ib.discovery, ib.manager, ib.presence, ib.links, ib.counters, cabling.*]
    - command: {cmd: "{{ meanwhile }}"}
      when: meanwhile is defined and inventory_hostname == 'node01'
    - check: ib.errors
"""


def why_unavailable():
    missing = [p for p in ("ibsim", "opensm", *DIAGS) if not shutil.which(p, path=SEARCHED)]
    return f"{(missing or ['libumad2sim'])[0]} is not installed" if missing or not LIBRARY else None


def adapter(host, rail):
    return f"H-0002c90300c00{host}{rail}0"


def leaf(number):
    return f"S-0002c90300b00{number}00"


def spine(number):
    return f"S-0002c90300a00{number}00"


def trained_at(rate, *cables, topology=TOPOLOGY):
    """The topology, with the cables in these (node, port) at another width or speed."""
    lines, node = topology.splitlines(), None
    for number, line in enumerate(lines):
        node = line.split('"')[1] if line.startswith(("Ca", "Switch")) else node
        for name, port in cables:
            if f'"{name}"[{port}]' in line or (node == name and line.startswith(f"[{port}]")):
                lines[number] = line.replace("4xHDR", rate)
    return "\n".join(lines) + "\n"


def wait_for(file, text, times=1):
    deadline = time.monotonic() + 60
    while not file.exists() or file.read_text().count(text) < times:
        assert time.monotonic() < deadline, f"{text} never came in {file}"
        time.sleep(0.05)


class Subnet:
    def __init__(self, folder, topology=TOPOLOGY):
        self.folder = folder
        self._socket = f"fabverify{os.getpid()}-{time.monotonic_ns() % 10**6}"
        self._processes = []
        self.console = folder / "console"
        write(folder / "fabric.topo", topology)
        write(folder / "playbook.yml", PLAYBOOK)
        link_utilities(folder / "bin")
        for number, host in enumerate(HOSTS, 1):
            self._write_node(number, folder / host)
        os.mkfifo(self.console)
        self._console = os.open(self.console, os.O_RDWR)
        self._start(["ibsim", "-s", "fabric.topo"], "sim.log", stdin=self._console)

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        os.close(self._console)

    def start_manager(self):
        wait_for(self.folder / "sim.log", "sim>")
        (home := self.folder / "opensm").mkdir()
        env = {"SIM_HOST": adapter(1, 0), "LD_PRELOAD": LIBRARY}
        env |= {"OSM_CACHE_DIR": str(home), "OSM_TMP_DIR": str(home)}
        command = ["opensm", "-f", home / "log", "-d2", "-s", "0"]
        manager = self._start(command, "opensm/out", env, stdin=subprocess.DEVNULL)
        wait_for(home / "log", "SUBNET UP")
        return manager

    def tell(self, *commands):
        wait_for(log := self.folder / "sim.log", "sim>")
        prompts = log.read_text().count("sim>")
        for count, command in enumerate(commands, 1):
            os.write(self._console, f"{command}\n".encode())
            wait_for(log, "sim>", prompts + count)

    def set_port(self, host, nic, state, physical):
        port = self.folder / host / f"sys/class/infiniband/{nic}/ports/1"
        write(port / "state", f"{state}\n")
        write(port / "phys_state", f"{physical}\n")

    def run(self, **variables):
        wait_for(self.folder / "sim.log", "sim>")
        settings = {
            "ansible_connection": "local",
            "fabverify_root": f"{self.folder}/{{{{ inventory_hostname }}}}",
            "fabverify_fabric": "ib",
            "fabverify_rdma_devices": NICS,
            "fabverify_rdma_rate_gbps": 200,
        }
        inventory = {"all": {"hosts": dict.fromkeys(HOSTS), "vars": settings | variables}}
        write(self.folder / "inventory.yml", yaml.safe_dump(inventory))
        return fabverify(
            *("run", self.folder / "inventory.yml", "-p", self.folder / "playbook.yml"),
            output=self.folder / "run",
            env={"PATH": str(self.folder / "bin"), "HOME": str(self.folder)},
        )

    def _start(self, command, log, env=None, **options):
        program = shutil.which(command[0], path=SEARCHED)
        with (self.folder / log).open("w") as file:
            process = subprocess.Popen(
                [program, *command[1:]],
                cwd=self.folder,
                env={"IBSIM_SOCKNAME": self._socket, **(env or {})},
                stdout=file,
                stderr=subprocess.STDOUT,
                **options,
            )
        self._processes.append(process)
        return process

    def _write_node(self, number, root):
        for rail, nic in enumerate(NICS):
            device = root / "sys/class/infiniband" / nic
            write(device / "sim_host", f"{adapter(number, rail)}\n")
            write(device / "node_guid", bytes.fromhex(adapter(number, rail)[2:]).hex(":", 2) + "\n")
            write(device / "ports/1/link_layer", "InfiniBand\n")
            write(device / "ports/1/rate", "200 Gb/sec (4X HDR)\n")
            self.set_port(root.name, nic, "4: ACTIVE", "5: LinkUp")
        write(root / "dev/infiniband/umad0", "")
        for name in DIAGS:
            program = shutil.which(name, path=SEARCHED)
            text = WRAPPER.format(
                folder=self.folder, root=root, socket=self._socket, library=LIBRARY, program=program
            )
            write(root / "usr/sbin" / name, text, 0o755)
