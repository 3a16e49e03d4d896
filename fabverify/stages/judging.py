"""Judges one job: correctness first, then each host's transport, then bandwidth."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from fabverify.checks.nccl_bandwidth import ONE_GPU, judge_bandwidth
from fabverify.checks.nccl_run import Launch, judge_run
from fabverify.checks.nccl_transport import Transports
from fabverify.diagnosis.trials import Trial
from fabverify.hardware.bandwidth import NoRangeError
from fabverify.model.benchmarks import Expected, Measurement
from fabverify.model.results import Finding, skipped
from fabverify.nccl.reader import read_run
from fabverify.nccl.runs import NcclRun
from fabverify.remote.script import Reply
from fabverify.remote.transcript import Transcript
from fabverify.stages.bounds import HOW_TO_DECLARE, bounds_for, wanted_of
from fabverify.stages.job import Job, JobOutput, short_name
from fabverify.stages.stage import Stage

_MAX_LAST_WORDS = 20_000
_RUN_FAILED = skipped("blocked", "the job failed")


def judge_job(
    stage: Stage, round_number: int, job: Job, output: JobOutput
) -> tuple[Trial, Measurement]:
    reply, transcript, evidence = output.reply, output.transcript, output.evidence
    run = read_run([*transcript.stderr.split("\n"), *reply.output.split("\n")])
    correctness = _correctness(job, transcript, reply, run)
    has_run = correctness.status in ("pass", "warn")
    hosts = tuple(node.name for node in job.nodes)
    trial = Trial(
        hosts=hosts,
        run=correctness,
        transport=_transports(stage, job, run, has_run),
        bandwidth=_bandwidth(stage, job, run) if has_run else _RUN_FAILED,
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
        command=output.command,
        exit_status=reply.status,
        seconds=round(transcript.seconds, 2),
        rows=run.rows,
        networks={name: log.network if log else None for name, log in logs.items()},
        evidence=evidence,
        program=output.program,
        expected=tuple(_expected(stage, job, run)),
    )
    return trial, measurement


def _correctness(job: Job, transcript: Transcript, reply: Reply, run: NcclRun) -> Finding:
    if trouble := transcript.trouble:
        # A benchmark can take its node down, so losing the node in mid-job is a failure.
        message = f"lost {job.nodes[0].name}, which launches the job: {trouble.message}"
        return Finding("fail" if run.is_benchmark else "error", message, trouble.remedy)
    # mpirun also exits 137 when a rank is killed; only the clock tells that from a timeout.
    timed_out = reply.timed_out and transcript.seconds >= job.deadline - 1
    last_words = _last_words(transcript.stderr.strip() or reply.output.strip())
    launch = Launch(job.rank_hosts, reply.status, job.deadline if timed_out else None, last_words)
    return judge_run(run, launch)


def _last_words(text: str) -> str:
    """Open MPI puts its errors between dashed rules. Before them come banners and chatter."""
    blocks = re.split(r"-{20,}", text[-_MAX_LAST_WORDS:])
    return blocks[1] if len(blocks) > 2 else text[-200:]


def _transports(stage: Stage, job: Job, run: NcclRun, has_run: bool) -> dict[str, Finding]:
    transports = Transports(run)
    findings = {
        node.name: transports.judge(short_name(node), wanted_of(stage.benchmark, node))
        for node in job.nodes
    }
    # A job that died early has no log, which is not a second problem.
    return {
        host: _RUN_FAILED if finding.status == "error" and not has_run else finding
        for host, finding in findings.items()
    }


def _bandwidth(stage: Stage, job: Job, run: NcclRun) -> Finding:
    if len(job.rank_hosts) == 1:
        return ONE_GPU
    return judge_bandwidth(
        run.rows,
        partial(bounds_for, stage.benchmark, job.nodes, run),
        on_network=len(job.nodes) > 1,
        how_to_declare=HOW_TO_DECLARE,
    )


def _expected(stage: Stage, job: Job, run: NcclRun) -> Iterator[Expected]:
    """An explicit range is for the largest size alone; the model has one for each."""
    sizes = sorted({row.size for row in run.rows if row.size})
    with suppress(NoRangeError):
        for size in sizes:
            bounds = bounds_for(stage.benchmark, job.nodes, run, size)
            if bounds.typical or size == sizes[-1]:
                yield Expected(size, bounds.low, bounds.typical, bounds.high)
