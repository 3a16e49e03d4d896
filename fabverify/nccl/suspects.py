"""Which host to look at. The one that reports an error is often only its victim."""

import re

from fabverify.nccl.runs import NcclRun, Problem

_PEER = re.compile(r"(?:peer|[Cc]onnect to) ([\w.:%-]+)<\d+>")
_RANK = re.compile(r"\b(?:rank|task) (\d{1,7})\b")
_MOST_WORTH_NAMING = 8


def suspects_of(run: NcclRun, problem: Problem) -> tuple[str, ...]:
    """Empty where the output does not narrow it down."""
    blame = problem.signature.blame if problem.signature else "reporter"
    if blame == "launch":
        return ()
    if blame == "reporter":
        return problem.hosts or _host_of_rank(run, problem)
    peer = _peer(run, problem)
    if blame == "either":
        return (*problem.hosts[:1], *peer)
    return peer or _first_to_die(run, problem) or _silent_hosts(run)


def stuck_in_init(run: NcclRun) -> tuple[str, ...] | None:
    """None unless the log shows initialisation unfinished; then the hosts that got least far."""
    begun = [log for log in run.logs.values() if log.ranks]
    if not begun or all(log.initialised == log.ranks for log in begun):
        return None
    absent = tuple(h for h in run.hosts or () if h not in run.logs or not run.logs[h].ranks)
    unfinished = tuple(host for host, log in run.logs.items() if log.initialised != log.ranks)
    return absent or (unfinished if len(unfinished) < len(begun) else ())


def _peer(run: NcclRun, problem: Problem) -> tuple[str, ...]:
    """NCCL names a peer by its bootstrap address, or by the name that this resolves to."""
    if not (match := _PEER.search(problem.text)):
        return ()
    name = match[1].partition(".")[0]
    hosts = tuple(h for h, log in run.logs.items() if match[1] == log.address or name == h)
    return hosts if len(hosts) == 1 else ()


def _host_of_rank(run: NcclRun, problem: Problem) -> tuple[str, ...]:
    """A launcher counts processes, which are ranks only when each drives one GPU."""
    if not (match := _RANK.search(problem.text)):
        return ()
    number = int(match[1])
    if run.ranks:
        processes = list(dict.fromkeys((rank.host, rank.pid) for rank in run.ranks))
        return tuple(host for host, _ in processes[number : number + 1])
    return tuple(host for host, log in run.logs.items() if number in log.ranks)[:1]


def _first_to_die(run: NcclRun, problem: Problem) -> tuple[str, ...]:
    """After a timeout the first to die is the rank that gave up waiting, so that says nothing."""
    kinds = {p.signature.name: p for p in run.problems if p.signature}
    is_cause = "rank-died" in kinds and problem is not kinds.get("collective-timeout")
    return _host_of_rank(run, kinds["rank-died"]) if is_cause else ()


def _silent_hosts(run: NcclRun) -> tuple[str, ...]:
    reporters = {host for problem in run.problems for host in problem.hosts}
    silent = tuple(host for host in run.hosts or () if host not in reporters)
    return silent if 0 < len(silent) <= min(len(reporters), _MOST_WORTH_NAMING) else ()
