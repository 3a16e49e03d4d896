"""Runs the fuzz target that the command line names. The other arguments are libFuzzer's."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris


def fuzz(targets):
    """A target takes a scratch folder, and gives its seeds and a function that tries one input."""
    with TemporaryDirectory() as name:
        seeds, one = targets[sys.argv.pop(1)](Path(name))
        (corpus := Path(name) / "corpus").mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], str(corpus)], one)
        atheris.Fuzz()
