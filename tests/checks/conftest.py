import shutil
from contextlib import closing

import pytest

from fabverify.checks.catalog import CHECKS
from fabverify.checks.check import Subject
from fabverify.checks.expectations import expectations_of
from fabverify.demo.node import SimulatedNode
from fabverify.demo.tree import link_utilities, write_tree
from fabverify.facts.node import collection_script, parse_facts
from fabverify.inventory.settings import Settings
from fabverify.model.target import Target
from fabverify.remote.pool import Pool


class Bench:
    """Runs the real collection script on simulated nodes' trees, then every check."""

    def __init__(self, folder):
        self._folder = folder
        self._nodes = {}
        link_utilities(folder / "bin")

    def add(self, files=None, settings=None, **description):
        """`files` maps a path in the tree to its new text, or to None to remove it."""
        name = f"n{len(self._nodes)}"
        root = self._folder / name
        write_tree(SimulatedNode(name, **description), root)
        for path, text in (files or {}).items():
            if text is None:
                shutil.rmtree(root / path) if (root / path).is_dir() else (root / path).unlink()
            else:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_text(text)
        declared = {"root": str(root), **(settings or {})}
        node_settings = Settings.model_validate({f"fabverify_{k}": v for k, v in declared.items()})
        self._nodes[name] = (node_settings, self._collect(root, node_settings))
        return name

    def findings(self, name):
        expected = expectations_of(self._nodes, len(self._nodes))[name]
        node = Subject(name, *self._nodes[name], expected)
        return [(check.id, finding) for check in CHECKS for finding in check.findings(node)]

    def problems(self, name):
        """One line for each finding that is neither a pass nor a skip."""
        return [
            " ".join(filter(None, (f.status, check, f.item))) + f": {f.message}"
            for check, f in self.findings(name)
            if f.status not in ("pass", "skip")
        ]

    def _collect(self, root, settings):
        work = [(Target(root.name, "localhost", local=True), collection_script(settings))]
        with pytest.MonkeyPatch.context() as patch, closing(Pool(1)) as pool:
            patch.setenv("PATH", f"{root}/usr/bin:{self._folder}/bin")
            patch.setenv("HOME", "/home/ops")
            patch.delenv("LD_LIBRARY_PATH", raising=False)
            [(_, transcript)] = pool.run(work, width=1, max_bytes=1 << 24)
        return parse_facts(transcript.replies)


@pytest.fixture
def bench(tmp_path):
    # A space and a quote in every path show up any slip in quoting.
    return Bench(tmp_path / "it's here")
