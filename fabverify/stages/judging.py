"""Judges one job: correctness first, then each host's transport, then bandwidth."""

from functools import partial

from fabverify.checks.check import Subject
from fabverify.checks.nccl_bandwidth import judge_bandwidth
from fabverify.checks.nccl_run import Ending, judge_run
from fabverify.checks.nccl_transport import judge_transport
from fabverify.diagnosis.trials import Trial
from fabverify.model.benchmarks import Measurement
from fabverify.model.results import Finding, skipped
from fabverify.nccl.reader import read_run
from fabverify.nccl.runs import NcclRun
from fabverify.remote.script import Reply, Script, Step
from fabverify.remote.transcript import Transcript
from fabverify.stages.bounds import bounds_for
from fabverify.stages.mpirun import Job, short_name
from fabverify.stages.stage import Stage

_STEP = "benchmark"
_RUN_FAILED = skipped("blocked", "the job failed")


def script_for(job: Job) -> Script:
    return Script([Step(_STEP, job.command, job.deadline, merge_stderr=False)])


def judge_job(
    stage: Stage, round_number: int, job: Job, transcript: Transcript, evidence: str
) -> tuple[Trial, Measurement]:
    reply = transcript.replies.get(_STEP, Reply("", None))
    run = read_run([*transcript.stderr.split("\n"), *reply.output.split("\n")])
    correctness = _correctness(job, transcript, reply, run)
    hosts = tuple(node.name for node in job.nodes)
    trial = Trial(
        hosts=hosts,
        run=correctness,
        transport={node.name: _transport(node, job, run, correctness) for node in job.nodes},
        bandwidth=_bandwidth(stage, job, run) if correctness.status == "pass" else _RUN_FAILED,
        evidence=evidence,
    )
    logs = {node.name: run.logs.get(short_name(node)) for node in job.nodes}
    measurement = Measurement(
        stage=stage.name,
        test=stage.test,
        round=round_number,
        hosts=hosts,
        collective=stage.benchmark.collective,
        algorithm=stage.benchmark.algorithm,
        ranks=len(job.rank_hosts),
        command=job.command,
        exit_status=reply.status,
        seconds=round(transcript.seconds, 2),
        rows=run.rows,
        networks={name: log.network if log else None for name, log in logs.items()},
        evidence=evidence,
    )
    return trial, measurement


def _correctness(job: Job, transcript: Transcript, reply: Reply, run: NcclRun) -> Finding:
    if trouble := transcript.trouble:
        # A benchmark can take its node down, so losing the node in mid-job is a failure.
        message = f"lost {job.nodes[0].name}, which launches the job: {trouble.message}"
        return Finding("fail" if run.headers else "error", message, trouble.remedy)
    # mpirun also exits 137 when a rank is killed; only the clock tells that from a timeout.
    timed_out = reply.timed_out and transcript.seconds >= job.deadline - 1
    last_words = (transcript.stderr.strip() or reply.output.strip()).replace("-----", "")
    ending = Ending(reply.status, job.deadline if timed_out else None, last_words)
    return judge_run(run, ending, job.rank_hosts)


def _transport(node: Subject, job: Job, run: NcclRun, correctness: Finding) -> Finding:
    finding = judge_transport(
        run.logs.get(short_name(node)),
        spans_hosts=len(job.nodes) > 1 and run.headers == 1,
        wants_rdma=node.expected.uses_rdma,
    )
    # A job that died early has no log, which is not a second problem.
    return _RUN_FAILED if finding.status == "error" and correctness.status != "pass" else finding


def _bandwidth(stage: Stage, job: Job, run: NcclRun) -> Finding:
    if len(job.rank_hosts) == 1:
        return skipped("not-applicable", "one GPU has no bus bandwidth")
    bounds_at = partial(bounds_for, stage.benchmark, job.nodes)
    return judge_bandwidth(run.rows, bounds_at, on_network=len(job.nodes) > 1)
