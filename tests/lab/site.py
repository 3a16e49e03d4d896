"""A site's own SSH arrangements, added to the lab for one test: more sshds, keys and an agent."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.lab.lab import new_key, write
from tests.support import Outcome

ONE_CHECK = "- hosts: all\n  tasks:\n    - check: limits.memlock\n"


class Site(ExitStack):
    def __init__(self, lab, folder):
        super().__init__()
        self.lab, self.folder, self.env = lab, folder, {}
        self.shared = lab.folder / "site" / folder.name  # the hosts and their user can read this
        self.shared.mkdir(parents=True)
        self._runs = 0

    def sshd(self, host, port, config=""):
        """Another sshd on `host`, at OpenSSH's defaults but for `config`. Returns its log."""
        base = self.shared / f"{host}-{port}"
        pid_file, log = base.with_suffix(".pid"), base.with_suffix(".log")
        write(
            base,
            f"Port {port}\nHostKey /run/node/host_key\nPidFile {self.inside(pid_file)}\n"
            f"AuthorizedKeysFile /run/lab/authorized_keys\nStrictModes no\n{config}\n",
        )
        main_sshd = (self.lab.host(host) / "sshd.pid").read_text().strip()
        on_host = ["nsenter", "-t", main_sshd, "-n", "-m", "-u"]
        sshd = ["/usr/sbin/sshd", "-f", self.inside(base), "-E", self.inside(log)]
        subprocess.run(self.lab.inside(*on_host, *sshd), check=True)
        self.lab.wait_until(lambda: pid_file.exists() and pid_file.read_text())
        self.callback(subprocess.run, self.lab.inside("kill", pid_file.read_text().strip()))
        return log

    def inside(self, path):
        return Path("/run/lab") / path.relative_to(self.lab.folder)

    def key(self, name, kind="ed25519", *, passphrase="", authorized=True):
        path = self.folder / name
        public = new_key(path, kind)
        if passphrase:
            self.keygen("-p", "-a", "1", "-P", "", "-N", passphrase, "-f", path)
        if authorized:
            with (self.lab.folder / "authorized_keys").open("a") as file:
                file.write(f"{public}\n")
        return path

    def keygen(self, *arguments):
        subprocess.run(["ssh-keygen", "-q", *arguments], check=True, capture_output=True)

    def agent(self, name, *keys):
        path = self.folder / name
        process = subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.PIPE)
        self.enter_context(process)
        self.callback(process.terminate)
        process.stdout.readline()
        subprocess.run(["ssh-add", "-q", *keys], env={"SSH_AUTH_SOCK": str(path)}, check=True)
        return str(path)

    def configure(self, text):
        write(self.lab.home / ".ssh/config", text)

    def command(self, inventory, *arguments, playbook=ONE_CHECK):
        """`inventory` is a list of hosts, or maps each host to its variables."""
        self._runs += 1
        self.output = self.folder / f"run{self._runs}"
        if isinstance(inventory, dict):
            write(self.folder / "hosts", json.dumps({"gpu": {"hosts": inventory}}))
            inventory = self.folder / "hosts"
        write(self.folder / "play.yml", playbook)
        options = ["-p", self.folder / "play.yml", "-o", self.output, "-u", "ops", *arguments]
        command = self.lab.inside(sys.executable, "-m", "fabverify", "run", inventory, *options)
        command.remove("-p")  # nsenter's: the controller stays outside the PID namespace
        return [*command, "-e", "fabverify_memlock=1KiB"]

    @property
    def environment(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.lab.home), **self.env}

    def run(self, inventory, *arguments, typed="", **options):
        done = subprocess.run(
            self.command(inventory, *arguments, **options),
            env=self.environment,
            input=f"{typed}\n",
            start_new_session=True,  # with no terminal, -k reads stdin
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stdout, done.stdout
        return Outcome(done.returncode, done.stdout, self.output)


def assert_logins(run, expected):
    """`expected` maps each host to "answered", or to a part of the reason why it did not."""
    said = {r["hosts"][0]: f"{r['message']} {r['remedy']}" for r in run.results("ssh.connect")}
    assert said.keys() == expected.keys(), run.text
    wrong = [f"{host}: {said[host]}" for host in said if expected[host] not in said[host]]
    assert not wrong, "\n".join(wrong)
