import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.lab.lab import OPEN_MPI_5, Lab, why_unavailable


def unavailable(reason):
    """In CI a missing program is a failure, or the lab could go unrun for ever."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def booted_lab():
    if reason := why_unavailable():
        unavailable(reason)
    # pytest's own temporary folders are closed to the lab's login user.
    with (
        tempfile.TemporaryDirectory(prefix="fabverify-lab-") as name,
        closing(Lab(Path(name))) as lab,
    ):
        yield lab


@pytest.fixture
def lab(booted_lab):
    """After every test, however its run ended, nothing of ours may be left on any host."""
    booted_lab.reset()
    yield booted_lab
    booted_lab.wait_until(lambda: not booted_lab.processes_of_ops())


@pytest.fixture(params=[4, 5], ids=["open-mpi-4", "open-mpi-5"])
def open_mpi(request):
    """The arguments that choose a version."""
    if request.param == 4:
        return []
    if not OPEN_MPI_5:
        unavailable("FABVERIFY_LAB_OPENMPI5 does not name an Open MPI 5 prefix")
    mpirun = f"fabverify_mpirun={OPEN_MPI_5}/bin/mpirun"
    return ["-e", f"{mpirun} fabverify_nccl_tests_dir=/opt/for-open-mpi-5"]
