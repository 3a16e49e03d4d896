"""The programs that benchmarks need."""

from collections.abc import Iterator
from dataclasses import replace

from fabverify.checks.check import Subject, about, check
from fabverify.checks.traits import software_traits
from fabverify.facts.probe import Unknown, absent, need
from fabverify.model.benchmarks import Collective
from fabverify.model.results import Finding, skipped


def missing_binary(node: Subject, collective: Collective) -> Finding | None:
    binaries, folder = node.facts.nccl_tests, node.settings.nccl_tests_dir
    if isinstance(binaries, Unknown):
        return Finding("error", binaries.unknown, binaries.remedy)
    if collective in binaries:
        return None
    return Finding(
        "error",
        f"{collective}_perf not found in {folder or 'PATH or the usual places'}",
        "Build nccl-tests with MPI=1 on every node, and set fabverify_nccl_tests_dir to its build "
        "folder. fabverify builds nothing.",
    )


def missing_mpirun(node: Subject) -> Finding | None:
    mpirun = node.facts.mpirun
    if isinstance(mpirun, Unknown):
        return Finding("error", mpirun.unknown, mpirun.remedy)
    if mpirun and mpirun.is_open_mpi:
        return None
    return Finding(
        "error",
        f"{mpirun.path} is not Open MPI's: {mpirun.version}" if mpirun else "mpirun not found",
        "Install Open MPI 4 or 5 on every node; set fabverify_mpirun to its path, or load it in "
        "fabverify_prologue.",
    )


@check("nccl.tools", "PATH and the usual places, as a job")
def tools(node: Subject) -> Iterator[Finding]:
    """nccl-tests and Open MPI can be found. It only warns: a benchmark that needs them errs.

    It says what to install before the nodes are drained for benchmarks.
    """
    found = Finding("pass", "found")
    yield replace(_as_warning(missing_binary(node, "all_reduce")) or found, item="nccl-tests")
    if node.expected.is_alone:
        yield replace(skipped("not-applicable", "one node needs no mpirun"), item="mpirun")
    else:
        yield replace(_as_warning(missing_mpirun(node)) or found, item="mpirun")


def _as_warning(lack: Finding | None) -> Finding | None:
    return lack and replace(lack, status="warn", message=f"{lack.message}; benchmarks will need it")


@check("nccl.versions", "libnccl's file name, `mpirun --version`, the size of nccl-tests")
def versions(node: Subject) -> Iterator[Finding]:
    """Like nodes have one version of NCCL and of MPI, and one build of nccl-tests.

    Ranks of different versions hang at start-up, or refuse each other.
    """

    def version(program: str, fact: object) -> Finding:
        need(fact)
        if not (found := software_traits(node.facts)[program]):
            raise absent("not-installed", "no version to compare was found")
        return node.expected.peers.compare(program, found, "Install one version on every node.")

    yield about("NCCL", version, "NCCL", node.facts.libraries)
    yield about("MPI", version, "MPI", node.facts.mpirun)
    yield about("nccl-tests", version, "nccl-tests", node.facts.nccl_tests_size)
