"""--become, through real sudo. gpu001 needs no password, gpu002 needs one, gpu003 may not."""

import json

import pytest

from tests.lab.lab import SUDO_PASSWORD, write

pytestmark = pytest.mark.lab

XID = "[9.000000] NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.\n"
AS_ROOT = """
- hosts: all
  tasks:
    - check: [gpu.xid, limits.memlock]
    - command: {id: site.user, cmd: id -un, pattern: ^ops$}
    - command: {id: site.stdin, cmd: id -un; cat, pattern: '\\Aroot\\n\\Z'}
      become: true
    - command: {id: site.unseen, rc: 1, cmd: "grep -ls 'open.sesam[e]' /proc/[0-9]*/cmdline /proc/[0-9]*/environ | grep ."}
      become: true
    - command: {id: site.slow, cmd: sleep 987, timeout: 1}
      become: true
"""  # noqa: E501


def statuses(run, check):
    return [result["status"] for result in run.results(check)]


def test_without_become_root_checks_are_listed_once(lab, tmp_path):
    run = lab.run(tmp_path, "-p", "preflight", "-l", "gpu[001-002]")

    assert (run.code, run.problems) == (0, [])
    assert {r["skip_reason"] for r in run.results("gpu.xid")} == {"no-privilege"}
    assert run.text.count("needs root") == 1


def test_sudo_without_a_password(lab, tmp_path):
    write(lab.host("gpu001") / "dmesg", XID)

    run = lab.run(tmp_path, "-b", "-p", "preflight", "-l", "gpu[001-003]")

    assert statuses(run, "gpu.xid") == ["fail", "error", "error"]
    assert "cannot become root" in run.text
    assert statuses(run, "rdma.link") == ["pass"] * 24


def test_the_password_reaches_sudo_and_nothing_else(lab, tmp_path):
    (tmp_path / "p.yml").write_text(AS_ROOT)
    lab.on_login("gpu002", "export password=taken; ulimit -Sl 64")

    arguments = ("-K", "-p", tmp_path / "p.yml", "-l", "gpu[001-002]")
    run = lab.run(tmp_path / "out", *arguments, typed=SUDO_PASSWORD)

    for check in ("gpu.xid", "site.user", "site.stdin", "site.unseen"):
        assert statuses(run, check) == ["pass", "pass"], run.text
    assert statuses(run, "limits.memlock") == ["pass", "fail"]
    assert statuses(run, "site.slow") == ["error", "error"]
    assert "sesame" not in run.everything_written + (lab.host("gpu002") / "sudo.log").read_text()
    lab.wait_until(lambda: "sleep 987" not in lab.processes_of("root"))


def test_a_wrong_password_is_tried_once(lab, tmp_path):
    variables = json.dumps({"ansible_become": True, "ansible_become_password": "not-this"})

    run = lab.run(tmp_path, "-t", "checks,load", "-l", "gpu002", "-e", variables)

    assert (run.code, statuses(run, "gpu.xid")) == (3, ["error"])
    assert (lab.host("gpu002") / "sudo.log").read_text().count("incorrect password") == 1
