"""Plays bring-up tasks on one simulated node's tree, with a real shell and no SSH."""

import subprocess

from fabverify.bringup.confinement import confined
from fabverify.bringup.wishes import refuse_rivals
from fabverify.demo.administration import equip
from fabverify.demo.node import SimulatedNode
from fabverify.demo.tree import link_utilities
from fabverify.runner.apply.agenda import make_agenda
from fabverify.runner.options import RunOptions


class RefusedError(Exception):
    pass


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in files}


class Tree:
    def __init__(self, folder):
        self.folder = folder
        self.root = folder / "the node's root"
        (self.root / "usr/bin").mkdir(parents=True)
        equip(SimulatedNode("n1"), self.root)
        link_utilities(folder / "bin")
        self.variables = ""

    def operations(self, *tasks):
        (self.folder / "hosts.yml").write_text(
            f'all:\n hosts: {{n1: }}\n vars:\n  fabverify_root: "{self.root}"\n  {self.variables}\n'
        )
        lines = "".join(f"  - {task}\n" for task in tasks)
        (self.folder / "p.yml").write_text(f"- hosts: all\n  tasks:\n{lines}")
        [act] = make_agenda(RunOptions(self.folder / "hosts.yml", str(self.folder / "p.yml"))).acts
        wishes = act.wishes("n1", {})
        refuse_rivals(wishes)
        return [wish.operation for wish in wishes]

    def sh(self, text, root=None, stdin=None):
        done = subprocess.run(
            ["sh", "-c", confined(str(self.root) if root is None else root, text)],
            env={"PATH": f"{self.root}/usr/bin:{self.folder}/bin", "HOME": "/home/ops"},
            cwd=self.folder,
            input=f"a password that sudo left unread\n{stdin or ''}".encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            raise RefusedError(done.stdout.decode())
        return done.stdout.decode(errors="replace")

    def changes(self, *tasks):
        found = (each.change(self.sh(each.inspection)) for each in self.operations(*tasks))
        return list(filter(None, found))

    def apply(self, *tasks):
        changes = self.changes(*tasks)
        for change in changes:
            self.sh(change.command, stdin=change.stdin)
        return [change.summary for change in changes]
