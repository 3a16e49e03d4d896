"""One rail between two nodes under perftest: each end's script, and the verdict.

It needs neither MPI nor NCCL, so it tells a fault of the network from one of theirs.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fabverify.checks.check import Subject
from fabverify.diagnosis.trials import Figure, Lineup, Trial
from fabverify.facts.job_shell import as_job
from fabverify.facts.perftest import Build, bandwidth_in, latency_in
from fabverify.facts.probe import known
from fabverify.model.results import ExpectedFrom, Finding, Status
from fabverify.model.text import excerpt
from fabverify.model.units import format_size
from fabverify.playbook.modules import Perftest
from fabverify.remote.script import Reply, Script, Step
from fabverify.remote.transcript import Transcript
from fabverify.stages.judging import PEER_MARGIN, RUN_FAILED
from fabverify.stages.node_lock import holding_node
from fabverify.stages.rails import Rail, only_gpu

_FIRST_PORT = 18_600  # clear of the default, which someone may be using by hand
_SECONDS_TO_START = 30
_LEAST_SHARE, _TYPICAL_SHARE = 0.85, 0.97  # of the line rate
_MOST_GBPS_FROM_HOST = 400  # a PCIe Gen5 x16 slot carries no more
# The limits that OCI's health check and sichek use. Grace systems are slower to answer.
_MOST_MICROSECONDS = {"ib": 5, "roce": 10}
_MOST_MICROSECONDS_ON_GRACE = 9
# The client tries only once, and probing the port would use the server up.
_CLIENT = """tries=0
until said=$("$@" 2>&1); do
  case $said in
    *"Couldn't connect to"*) [ "$((tries += 1))" -lt 80 ] && sleep 0.25 && continue ;;
  esac
  printf '%s\\n' "$said"; exit 1
done
printf '%s\\n' "$said\""""
# Unless its output is flushed, a server that is stopped does not tell whether its client came.
_SERVER = 'command -v stdbuf >/dev/null && exec stdbuf -oL "$@"; exec "$@"'
_PATH = "Check the NIC's PCIe width, its cable and error counters, and its switch port."
# What perftest says, the most telling first.
_FAILURES: tuple[tuple[str, Status, str, str], ...] = (
    ("Couldn't allocate MR", "fail", "cannot pin memory", "Check memlock and nvidia_peermem."),
    ("Unable to find the Infiniband", "fail", "cannot open the NIC", "Check `ibv_devinfo`."),
    ("Did not detect devices", "fail", "cannot open the NIC", "Check `ibv_devinfo`."),
    ("state is Down", "fail", "the port is down", "Reseat or replace the cable."),
    ("state is Init", "fail", "the port is not active", "Check the subnet manager."),
    ("state is Armed", "fail", "the port is not active", "Check the subnet manager."),
    ("Incompatibility issue with GID", "fail", "their GIDs differ in kind", "Check the GID index."),
    ("Failed to modify QP", "fail", "no route between the NICs", "Check GIDs, subnets and rails."),
    ("Completion with error", "fail", "packets do not arrive", _PATH),
    ("Couldn't listen", "error", "its TCP port is taken", "End the other perftest server."),
)
_NO_TCP = Finding(
    "error",
    "the client cannot reach the server over TCP",
    f"Open TCP ports {_FIRST_PORT}-{_FIRST_PORT + 63} to it, or set fabverify_mpi_host.",
)
_WAITING = "Waiting for client to connect..."
_SILENCE = Reply("", None)


@dataclass(frozen=True, slots=True)
class End:
    node: Subject
    rail: Rail
    build: Build
    address: str


@dataclass(frozen=True, slots=True)
class RailTest:
    benchmark: Perftest
    lineup: Lineup
    server: End
    client: End

    @property
    def from_gpu(self) -> bool:
        return self.server.build.has_cuda and self.client.build.has_cuda

    def script(self, end: End) -> Script:
        benchmark, port = self.benchmark, _FIRST_PORT + 2 * (self.lineup.rail or 0)
        # One queue pair cannot fill a 400 Gb/s link. ib_write_lat cannot use GPU memory.
        load = ["-s", str(benchmark.size), "-D", str(benchmark.seconds), "-q", "4"]
        programs = {
            "bandwidth": ["ib_write_bw", "-p", str(port), *load, "--report_gbits"],
            "latency": ["ib_write_lat", "-p", str(port + 1)],
        }
        programs["bandwidth"] += _gpu_flags(end) if self.from_gpu else ()
        deadline = benchmark.timeout or benchmark.seconds + _SECONDS_TO_START
        steps = []
        for name, program in programs.items():
            words = [*program, *["--ipv6-addr"] * (":" in self.server.address), *_nic_flags(end)]
            if end is self.client:
                words = ["sh", "-c", _CLIENT, "-", *words, self.server.address]
            else:
                words = ["sh", "-c", _SERVER, "-", *words]
            command = holding_node(end.node, as_job(end.node.settings, words, only_gpu(end.rail)))
            steps.append(Step(name, f"exec 2>&1; {command}", deadline, merge_stderr=False))
        return Script(steps)

    def judge(self, server: Transcript, client: Transcript, evidence: str, crosses: bool) -> Trial:
        gbps = bandwidth_in(_output_if_done(client, "bandwidth"))
        microseconds = latency_in(_output_if_done(client, "latency"))
        if gbps is None or microseconds is None:
            # After a failure the two ends are out of step, so later errors mean nothing.
            failure = self._failure(server, client, "bandwidth" if gbps is None else "latency")
            return Trial(self.lineup, failure, {}, RUN_FAILED, evidence, latency=RUN_FAILED)
        bandwidth = self._bandwidth(gbps)
        margin = None if self.benchmark.min_gbps else PEER_MARGIN
        figure = Figure(gbps, (bandwidth.low, self.from_gpu, crosses), margin)
        run = Finding("pass", "finished")
        return Trial(self.lineup, run, {}, bandwidth, evidence, figure, self._latency(microseconds))

    def _failure(self, server: Transcript, client: Transcript, step: str) -> Finding:
        ends = {self.server.node.name: server, self.client.node.name: client}
        for host, transcript in ends.items():
            if trouble := transcript.trouble:
                return Finding("error", f"lost {host}: {trouble.message}", trouble.remedy)
        replies = {host: each.replies.get(step, _SILENCE) for host, each in ends.items()}
        for words, status, cause, remedy in _FAILURES:
            for host, reply in replies.items():
                if words in reply.output:
                    return Finding(status, f"{cause} ({host}: {words})", remedy)
        served, asked = replies.values()
        has_server_quit = bool(served.status) and not served.timed_out
        is_refused = "Couldn't connect to" in asked.output
        # A firewall that drops packets leaves the client waiting too, with nothing to say.
        is_dropped = asked.timed_out and served.output.rstrip("*\n ").endswith(_WAITING)
        if (is_refused or is_dropped) and not has_server_quit:
            return _NO_TCP
        if asked.timed_out:
            return Finding("fail", "hung, and was stopped at its deadline", _PATH)
        said = excerpt((served if is_refused else asked).output.strip()[-200:]) or "no result"
        remedy = "Run the commands from the evidence by hand, with one perftest version on both."
        return Finding("error", f"perftest gave no figure: {said}", remedy)

    def _bandwidth(self, gbps: float) -> Finding:
        rates = [end.node.expected.nic_gbps for end in (self.server, self.client)]
        line = min(rate.value if rate else 0 for rate in rates)
        line = line if self.from_gpu else min(line, _MOST_GBPS_FROM_HOST)
        size, memory = format_size(self.benchmark.size), "GPU" if self.from_gpu else "host"
        message = f"{gbps:.4g} Gb/s at {size} from {memory} memory"
        if not (low := self.benchmark.min_gbps or _LEAST_SHARE * line):
            return Finding("error", f"{message}, not judged", "Set fabverify_rdma_rate_gbps.")
        source: ExpectedFrom = "playbook" if self.benchmark.min_gbps else "model"
        message += f", expected at least {low:g}"
        finding = Finding("pass", message, None, None, round(gbps, 2), low, None, "Gb/s", source)
        finding = replace(finding, typical=round(_TYPICAL_SHARE * line) or None)
        return finding if gbps >= low else replace(finding, status="fail", remedy=_PATH)

    def _latency(self, microseconds: float) -> Finding:
        report, given = known(self.client.node.facts.gpus), self.benchmark.max_latency_us
        high = _MOST_MICROSECONDS.get(self.client.rail.nic.fabric or "", 10)
        if report and report.gpus[0].has_c2c:
            high = max(high, _MOST_MICROSECONDS_ON_GRACE)
        most = given or high
        message = f"{microseconds:g} us, expected at most {most:g}"
        source: ExpectedFrom = "playbook" if given else "default"
        finding = Finding("pass", message, None, None, microseconds, None, most, "us", source)
        remedy = "Check that the NIC is cabled to its own rail's leaf, and the CPU's power saving."
        return finding if microseconds <= most else replace(finding, status="fail", remedy=remedy)


def _output_if_done(transcript: Transcript, step: str) -> str:
    reply = transcript.replies.get(step, _SILENCE)
    return reply.output if reply.status == 0 else ""


def _gpu_flags(end: End) -> list[str]:
    system = known(end.node.facts.system)
    needs_dma_buf = end.build.has_dma_buf and not (system and system.peer_memory)
    return ["--use_cuda=0", *["--use_cuda_dmabuf"] * needs_dma_buf]


def _nic_flags(end: End) -> Iterator[str]:
    """The same address and class of service that NCCL's traffic gets."""
    nic, env = end.rail.nic, known(end.node.facts.nccl_env) or {}
    yield from ("-F", "-d", nic.name, "-i", str(nic.port.number))
    numbers = {name: each.number for name, each in env.items() if each.value and each.number >= 0}
    if "NCCL_IB_SL" in numbers:
        yield f"--sl={numbers['NCCL_IB_SL']}"
    if nic.fabric != "roce":
        return
    port = (known(end.node.facts.roce) or {}).get(nic.name)
    routable = next((gid.index for gid in (port.gids if port else ()) if gid.is_routable), None)
    if (index := numbers.get("NCCL_IB_GID_INDEX", routable)) is not None:
        yield from ("-x", str(index))
    if "NCCL_IB_TC" in numbers:
        yield f"--tclass={numbers['NCCL_IB_TC']}"
