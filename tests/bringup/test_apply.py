"""`init`, `apply` and `run --retest` from the command line, against the demo's nodes."""

import io
from pathlib import Path

import pytest
import yaml

from fabverify.cli import main
from fabverify.demo.cluster import host_names, simulated_cluster
from fabverify.demo.faults import parse_fault
from tests.bringup.tree import snapshot
from tests.support import Outcome

PLAY = """
- hosts: all
  serial: 1
  tasks:
    - {shell: {cmd: mkdir one, creates: /one}, notify: Afterwards}
    - %s
    - {shell: {cmd: mkdir three, creates: /three}, notify: Never}
    - check: nccl.env
  handlers:
    - {name: Never, shell: mkdir never}
    - {name: Afterwards, shell: mkdir handled}
"""


@pytest.fixture
def cluster(request):
    """The inventory, and the folder that has the nodes' trees."""
    count, *faults = request.param
    hosts = host_names(count)
    with simulated_cluster(hosts, [parse_fault(fault, hosts) for fault in faults]) as inventory:
        yield inventory, inventory.parent / "nodes"


@pytest.fixture
def fabverify(tmp_path, monkeypatch, capfd):
    """The command line in this process, which saves a second of imports each time."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, output=None, typed=""):
        words = ["fabverify", *arguments, *(["-o", output] if output else [])]
        monkeypatch.setattr("sys.argv", list(map(str, words)))
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, "".join(capfd.readouterr()), output)

    return call


def of(*description):
    return pytest.mark.parametrize("cluster", [description], indirect=True, ids=["demo"])


@of(
    *(3, "memlock:gpu002", "no-peermem:gpu002", "slurmd-memlock:gpu002"),
    *("ib-disabled:gpu002", "socket-fallback:gpu002"),
)
def test_run_fails_apply_mends_and_the_retest_signs_off(fabverify, cluster, tmp_path):
    inventory, trees = cluster
    stages = ("-t", "checks,node,pair,cluster")
    first = fabverify("run", inventory, "-p", "nightly", *stages, output=tmp_path / "first")
    mendable = [r["check"] for r in first.problems if "`fabverify apply`" in (r["remedy"] or "")]
    assert first.code == 1
    assert {"limits.memlock", "nccl.env", "gpudirect.module"} <= {*mendable}

    def apply(*arguments):
        return fabverify("apply", inventory, "-l", "gpu002", *arguments, output=tmp_path / "apply")

    before = snapshot(trees)
    assert (apply("--check").code, snapshot(trees)) == (0, before)
    assert (apply("-t", "nccl").code, snapshot(trees)) == (2, before)  # nobody to ask
    mended = apply("--yes")
    assert (mended.code, mended.text.count("FIXED   gpu002")) == (0, 4), mended.text
    after = snapshot(trees)
    assert {path.relative_to(trees).parts[0] for path, _ in after.items() - before.items()} == {
        "gpu002"
    }
    again = apply("--yes")
    assert (again.code, "Nothing to change" in again.text, snapshot(trees)) == (0, True, after)

    same = fabverify("run", inventory, "--retest", first.folder, output=first.folder)
    assert (same.code, same.report) == (2, first.report)
    both = fabverify("run", inventory, "--retest", first.folder, *stages, output=tmp_path / "both")
    assert (both.code, both.problems, both.junit_is_green) == (0, [], True), both.text
    assert both.report["coverage"]["benchmarked"] == 3
    assert both.report["retest_of"] == first.report["started"]
    alone = {
        m["hosts"][0]: m["evidence"] for m in both.report["measurements"] if m["stage"] == "node"
    }
    assert [host for host in sorted(alone) if "/earlier/" in alone[host]] == ["gpu001", "gpu003"]
    assert all((both.folder / r["evidence"]).is_file() for r in both.results() if r["evidence"])


@of(2)
@pytest.mark.parametrize(
    ("task", "message", "done"),
    [
        ("package: no-such-package", "Unable to locate package", "handled one"),
        ("shell: {cmd: 'true', creates: /two}", "still to do: run true", "handled never one three"),
        (
            "shell: echo NCCL_NET=Socket >etc/nccl.conf",
            "nccl.env is worse than before",
            "handled never one three",
        ),
    ],
)
def test_a_batch_that_fails_ends_the_rollout(fabverify, cluster, tmp_path, task, message, done):
    inventory, trees = cluster
    (tmp_path / "p.yml").write_text(PLAY % task)
    before = {path.name for path in (trees / "gpu001").iterdir()} | {"tmp"}
    untouched = snapshot(trees / "gpu002")

    run = fabverify("apply", inventory, "-p", tmp_path / "p.yml", "-y", output=tmp_path / "out")

    assert (run.code, snapshot(trees / "gpu002")) == (1, untouched)
    assert message in run.text
    assert "gpu002  not begun, as an earlier batch failed" in run.text
    assert {path.name for path in (trees / "gpu001").iterdir()} - before == {*done.split()}


@of(2, "busy:gpu001")
@pytest.mark.parametrize(("typed", "code", "changed"), [("n\n", 3, []), ("y\n", 3, [2])])
def test_it_asks_first_and_leaves_a_busy_node_alone(
    fabverify, cluster, tmp_path, typed, code, changed
):
    inventory, trees = cluster

    run = fabverify("apply", inventory, "-t", "nccl", output=tmp_path, typed=typed)

    assert run.code == code
    assert "gpu001  its GPUs are in use by python" in run.text
    confs = {number: (trees / f"gpu00{number}/etc/nccl.conf").read_text() for number in (1, 2)}
    assert [number for number, text in confs.items() if "bond0" in text] == changed


@of(4, "port-down:gpu001", "gpu-missing:gpu003", "unreachable:gpu004")
def test_init_fills_in_what_most_have(fabverify, cluster, tmp_path):
    inventory, _ = cluster

    def probed(folder, *arguments):
        secret = ("-e", "ansible_become_password=hunter2")
        run = fabverify("init", inventory, *secret, *arguments, output=tmp_path / folder)
        assert run.code == 0
        assert "hunter2" not in run.everything_written
        text = (run.folder / "inventory.yml").read_text()
        return run.text, [line.strip() for line in text.splitlines() if line.endswith("# probed")]

    said, lines = probed("most")
    assert "fabverify_gpu_count: 8  # probed" in lines
    assert "gpu003: fabverify_gpu_count is 7, not 8" in said
    assert "gpu001: the list of compute NICs that are down is mlx5_4" in said
    assert "gpu004  ssh.connect" in said
    only = ("-t", "gpu", "-l", "gpu003")
    run = fabverify("run", tmp_path / "most/inventory.yml", *only, output=tmp_path / "run")
    assert run.hosts_with("gpu.count", "fail") == ["gpu003"]

    said, lines = probed("like", "--like", "gpu003", "-l", "gpu[002-003]")
    assert "fabverify_gpu_count: 7  # probed" in lines
    assert "gpu002: fabverify_gpu_count is 8, not 7" in said

    silent = fabverify("init", inventory, "-l", "gpu004", output=tmp_path / "silent")
    assert (silent.code, silent.folder.exists()) == (3, False)


def test_init_overwrites_nothing(fabverify, tmp_path):
    (tmp_path / "Jenkinsfile").write_text("ours")

    run = fabverify("init")

    assert (run.code, (tmp_path / "Jenkinsfile").read_text()) == (0, "ours")
    written = snapshot(tmp_path)
    assert {Path("playbooks/bringup.yml"), Path("templates/bringup/nccl.conf.j2")} < {
        path.relative_to(tmp_path) for path in written
    }
    assert "gpu" in yaml.safe_load((tmp_path / "inventory.yml").read_text())["all"]["children"]
    assert (fabverify("init", "inventory.yml").code, snapshot(tmp_path)) == (
        2,
        written,
    )
