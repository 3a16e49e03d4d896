"""When a node, a connection or the controller breaks: the right status, and nothing left."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.lab.lab import HOSTS, write
from tests.lab.launchers import HAS_PYTORCH, install_pytorch, with_two_gpus
from tests.support import Outcome

pytestmark = pytest.mark.lab


def nvidia_smi(lab, host, script):
    write(lab.host(host) / "bin/nvidia-smi", f"#!/bin/sh\n{script}\n", 0o755)


def shell(lab, command, host=None):
    """In the lab, or in one of its hosts."""
    sshd = host and (lab.host(host) / "sshd.pid").read_text().strip()
    entered = ["nsenter", "-t", sshd, "-m", "-n"] if host else []
    done = subprocess.run(lab.inside(*entered, "sh", "-c", command), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def meanwhile(lab, change, undo, host=None):
    shell(lab, change, host)
    try:
        yield
    finally:
        shell(lab, undo, host)


def test_each_kind_of_broken_reply_costs_its_own_host_only(lab, tmp_path):
    lab.on_login("gpu001", "export SESSION=$PPID")
    nvidia_smi(lab, "gpu001", 'kill -9 "$SESSION"; sleep 600')
    nvidia_smi(lab, "gpu002", "exec yes")
    nvidia_smi(lab, "gpu003", "head -c 100000 /dev/urandom")
    fill = "mount -o remount,size=1m /tmp; head -c 2m /dev/zero >/tmp/full 2>/dev/null; :"
    port = json.dumps({"ansible_port": "{{ 23 if inventory_hostname == 'gpu005' else 22 }}"})

    with meanwhile(lab, fill, "rm /tmp/full; mount -o remount,size=1g /tmp", "gpu004"):
        run = lab.run(tmp_path, "-p", "preflight", "-l", "gpu[001-006]", "-e", port)

    causes = [r for r in run.problems if not r["explained_by"]]
    said = {
        host: " ".join(r["message"] for r in causes if host in r["hosts"])
        for r in causes
        for host in r["hosts"]
    }
    assert (run.code, len(said)) == (3, 5), run.text
    assert "ended in the middle of its reply" in said["gpu001"]
    assert "printed more than" in said["gpu002"]
    assert "cannot read nvidia-smi" in said["gpu003"]
    assert said["gpu004"] == "0 B free"
    assert "refused" in said["gpu005"]
    assert len(run.junit_cases) == len(run.results())


def test_a_node_that_is_lost_during_a_benchmark(lab, tmp_path):
    lab.behave("gpu002", "hang")
    limits = ("-T", "2", "-e", "fabverify_job_timeout=8")
    process = lab.start(
        tmp_path, "-p", "nightly", "-t", "cluster,load", "-l", "gpu[001-002]", *limits
    )
    lab.wait_until(lambda: sum(p.startswith("/opt/nccl") for p in lab.processes_of_ops()) == 16)

    with meanwhile(lab, "ip link set port2 down", "ip link set port2 up"):
        text, _ = process.communicate(timeout=120)
    shell(lab, "pkill -u ops -x sshd; :")  # TCP would take minutes to tell them of the outage

    run = Outcome(process.returncode, text, tmp_path)
    # Which of the two depends on whether the job had begun to print.
    assert (run.code in (1, 3), run.report["good_nodes"], run.junit_is_green) == (True, [], False)
    assert {h for r in run.problems if "lost during" in r["message"] for h in r["hosts"]} == {
        "gpu002"
    }
    assert "gpu001" not in run.accused


def test_a_full_disk_on_the_controller_leaves_no_green_report(lab, tmp_path):
    arguments = (tmp_path, "-t", "limits", "-l", "gpu001")
    with meanwhile(lab, f"mount -t tmpfs -o size=2m disk {tmp_path}", f"umount {tmp_path}"):
        assert lab.run(*arguments).code == 0
        shell(lab, f"head -c 3m /dev/zero >{tmp_path}/other 2>/dev/null; :")

        run = lab.run(*arguments)

        assert (run.code, "No space left" in run.text) == (2, True)
        assert 'errors="0"' not in shell(lab, f"head -n 2 {tmp_path}/junit.xml; :")


def test_a_second_run_keeps_off_the_nodes_of_the_first(lab, tmp_path):
    lab.behave("gpu002", "hang")  # and nvidia-smi shows no process, as while a job starts
    arguments = ("-p", "nightly", "-t", "node,pair")
    first = lab.start(tmp_path / "1", *arguments, "-l", "gpu[001-002]")
    lab.wait_until(lambda: sum(p.startswith("/opt/nccl") for p in lab.processes_of_ops()) == 16)

    second = lab.run(tmp_path / "2", *arguments, "-l", "gpu[002-003]")
    first.terminate()
    first.communicate()

    assert (second.code, "another fabverify run is benchmarking it" in second.text) == (3, True)
    assert [m["hosts"] for m in second.report["measurements"]] == [["gpu003"]]


@pytest.mark.parametrize("way", ["mpirun", "direct", "perftest"])
def test_a_run_from_another_controller_is_turned_away_at_the_node(lab, tmp_path, way):
    lab.behave("gpu001", "hang")
    small = ("-t", "pair", "-p", "nightly", *with_two_gpus(lab))
    first = lab.start(tmp_path / "1", *small, "-l", "gpu[001-002]")
    lab.wait_until(lambda: sum(p.startswith("/opt/nccl") for p in lab.processes_of_ops()) == 4)
    sweep = {"scope": "pair", "min_size": "16MiB", "max_size": "16MiB", "busbw": {"low": 1}}
    task = {"perftest": {"timeout": 6}} if way == "perftest" else {"nccl": sweep}
    write(tmp_path / "play.yml", json.dumps([{"hosts": "all", "tasks": [task]}]))
    arguments = ("-p", tmp_path / "play.yml", "-l", "gpu[002-004]", *with_two_gpus(lab))
    if way == "direct":
        install_pytorch(lab)
        for host in HOSTS[1:4]:
            lab.on_login(host, HAS_PYTORCH)
        arguments += ("-e", "fabverify_launcher=direct")

    second = lab.run(tmp_path / "2", *arguments, env={"XDG_CACHE_HOME": str(tmp_path)})
    undisturbed = sum(p.startswith("/opt/nccl") for p in lab.processes_of_ops())
    first.terminate()
    first.communicate()

    assert (second.code, second.hosts_with(None, "fail", "error")) == (3, []), second.text
    assert {h for r in second.results() if r["skip_reason"] == "busy" for h in r["hosts"]} == {
        "gpu002"
    }
    assert (second.report["good_nodes"], undisturbed) == (["gpu003", "gpu004"], 4)
