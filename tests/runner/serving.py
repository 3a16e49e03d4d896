import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(folder, *arguments):
    """The inventory of `fabverify demo --serve`."""
    command = [sys.executable, "-m", "fabverify", "demo", *arguments, "--serve", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert any(line.startswith("Ready") for line in demo.stdout)
            yield folder / "inventory.yml"
        finally:
            demo.terminate()
    assert (demo.returncode, list(folder.iterdir())) == (0, [])
