"""Real perftest output, captured over Soft-RoCE, and judged as a rail of ours."""

import pytest

from fabverify.diagnosis.trials import Lineup
from fabverify.facts.perftest import Build, bandwidth_in, latency_in
from fabverify.playbook.modules import Perftest
from fabverify.remote.script import Reply
from fabverify.remote.transcript import Transcript
from fabverify.stages.perftest import End, RailTest
from fabverify.stages.perftest_verdict import judge_rail
from fabverify.stages.rails import rails_of
from tests.runner.stage_bench import nodes_like
from tests.support import DATA

HOST_ONLY, CUDA = Build(False, False), Build(True, True)


def captured(name):
    return (DATA / "perftest" / name).read_text()


BANDWIDTH, LATENCY = captured("write_bw-duration.client.txt"), captured("write_lat.client.txt")


def rail_test(builds=(HOST_ONLY, HOST_ONLY), **arguments):
    nodes = [node.subject for node in nodes_like(2).values()]
    ends = [End(n, rails_of(n)[4], build, n.name) for n, build in zip(nodes, builds, strict=True)]
    return RailTest(Perftest(**arguments), Lineup(("n00", "n01"), rail=4), *ends)


def judged(bandwidth, latency=LATENCY, status=0, server="", **arguments):
    client = Transcript({"bandwidth": Reply(bandwidth, status), "latency": Reply(latency, 0)})
    return judge_rail(
        rail_test(**arguments), Transcript({"bandwidth": Reply(server, 0)}), client, "", False
    )


def test_both_versions_and_both_units_are_read():
    assert (bandwidth_in(BANDWIDTH), latency_in(LATENCY)) == (0.24, 32.98)
    in_bytes = BANDWIDTH.replace("Gb/sec", "MB/sec").replace("0.24", "1000.00")
    assert bandwidth_in(in_bytes) == pytest.approx(8.389, abs=0.001)
    assert bandwidth_in(captured("new-write_bw.client.txt")) > 0
    assert latency_in(captured("new-write_lat.client.txt")) > 0
    chatter = (
        "\nConflicting CPU frequency values detected: 800.0 != 2100.0. CPU Frequency is not max."
    )
    assert bandwidth_in(BANDWIDTH.replace("[Mpps]", f"[Mpps]{chatter}")) == 0.24


def test_a_table_that_is_cut_gives_no_figure():
    assert {bandwidth_in(BANDWIDTH[:end]) for end in range(len(BANDWIDTH))} == {None, 0.24}


def test_figures_are_judged_against_the_line_rate_or_the_playbook():
    slow, fast = judged(BANDWIDTH), judged(BANDWIDTH.replace("0.24", "388.00"))
    assert (slow.bandwidth.status, slow.bandwidth.low, slow.latency.status) == ("fail", 340, "fail")
    assert fast.bandwidth.status == "pass"
    assert judged(BANDWIDTH, min_gbps=0.2, max_latency_us=40).is_sound


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("write_bw-memlock64k.client.stderr", "fail", "cannot pin memory"),
        ("write_bw-badgid.client.stderr", "fail", "no route"),
        ("write_bw-portdown.stderr", "fail", "the port is down"),
        ("write_bw-nodevice.stderr", "fail", "cannot open the NIC"),
        ("write_bw-noserver.stderr", "error", "the client cannot reach"),
    ],
)
def test_failures_are_explained(name, status, cause):
    run = judged(captured(name), status=1).run
    assert (run.status, run.message.startswith(cause)) == (status, True)


def test_a_server_that_died_explains_its_client():
    run = judged(
        captured("write_bw-noserver.stderr"), server=captured("write_bw-portdown.stderr")
    ).run
    assert run.message == "the port is down (n00: state is Down)"


HUNG, WAITING = Reply("", 124), "\n*****\n* Waiting for client to connect... *\n*****\n"
REFUSED = Reply(captured("write_bw-noserver.stderr"), 1)


@pytest.mark.parametrize(
    ("server", "client", "status", "words"),
    [
        (Reply(WAITING + BANDWIDTH[:300], 139), HUNG, "fail", "hung"),
        (Reply(WAITING + BANDWIDTH[:300], 124), HUNG, "fail", "hung"),
        (Reply(WAITING, 124), HUNG, "error", "cannot reach the server"),
        (Reply(WAITING, 124), Reply("libcuda.so.1: cannot open", 1), "error", "libcuda"),
        (Reply("libcuda.so.1: cannot open", 127), REFUSED, "error", "libcuda"),
        (Reply(" Port number 1 state is Init", 1), REFUSED, "fail", "not active"),
    ],
)
def test_the_first_step_that_fails_is_the_one_to_judge(server, client, status, words):
    """By the latency step the two ends no longer meet."""
    ends = ({"bandwidth": server, "latency": HUNG}, {"bandwidth": client, "latency": REFUSED})
    run = judge_rail(rail_test(), *map(Transcript, ends), "", False).run
    assert (run.status, words in run.message) == (status, True)


def test_gpu_memory_is_used_only_when_both_ends_can():
    def commands(*builds):
        test = rail_test(builds)
        return [step.command for step in test.script(test.client).steps]

    assert ["--use_cuda=0" in each for each in commands(CUDA, CUDA)] == [True, False]
    assert "CUDA_VISIBLE_DEVICES=4" in commands(CUDA, CUDA)[0]
    assert "--use_cuda" not in commands(CUDA, HOST_ONLY)[0]


def test_a_heading_followed_by_endless_chatter_gives_no_figure():
    assert bandwidth_in("BW average[Gb/sec]\n" + "many lower case words\n" * 1000) is None
