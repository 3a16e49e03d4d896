"""Runs the fuzz target that the command line names. The other arguments are libFuzzer's."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris


def fuzz(targets, mutated=None):
    """A target takes a scratch folder, and gives its seeds and a function that tries one input.

    `mutated` takes the seeds, and then what libFuzzer gives a custom mutator.
    """
    with TemporaryDirectory() as name:
        seeds, one = targets[sys.argv.pop(1)](Path(name))
        (corpus := Path(name) / "corpus").mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        mutator = {"custom_mutator": partial(mutated, seeds)} if mutated else {}
        atheris.Setup([sys.argv[0], "-timeout=60", *sys.argv[1:], str(corpus)], one, **mutator)
        atheris.Fuzz()
