import subprocess
import sys

HEAVY = {"paramiko", "fabric", "invoke", "cryptography", "jinja2", "pydantic", "yaml"}


def test_help_loads_no_ssh_template_or_validation_library():
    command = [sys.executable, "-X", "importtime", "-m", "fabverify", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not HEAVY & loaded
