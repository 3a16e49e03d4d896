from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabverify.diagnosis.planner import MAX_ROUNDS, next_round
from fabverify.diagnosis.standing import standing_of
from fabverify.diagnosis.trials import Casebook, Trial
from fabverify.model.results import Finding

PASS, SLOW, CRASH = (
    Finding("pass", "", value=360),
    Finding("fail", "", value=180),
    Finding("fail", ""),
)


def play(scope, hosts, is_slow=lambda group, attempt: False, crashes=lambda group, attempt: False):
    """Each host's standing after the stage, and the rounds that it took."""
    trials, rounds, attempts = [], [], Counter()
    while groups := next_round(scope, hosts, trials):
        rounds.append(groups)
        assert len(rounds) <= MAX_ROUNDS
        assert max(Counter(host for group in groups for host in group).values()) == 1
        for group in groups:
            attempts[group] += 1
            run = CRASH if crashes(group, attempts[group]) else PASS
            bandwidth = SLOW if is_slow(group, attempts[group]) else PASS
            trials.append(Trial(group, run, dict.fromkeys(group, PASS), bandwidth, ""))
    cases = Casebook(trials)
    return {host: standing_of(host, cases) for host in hosts}, rounds


def outcomes(standings):
    return " ".join(standing.outcome for standing in standings.values())


@given(st.data(), st.integers(3, 40))
def test_slow_nodes_are_found_and_their_partners_cleared(data, count):
    hosts = [f"n{index}" for index in range(count)]
    slow = data.draw(st.sets(st.sampled_from(hosts), max_size=count // 3))

    standings, _ = play("pair", hosts, lambda group, _: not slow.isdisjoint(group))

    assert {h: s.outcome for h, s in standings.items()} == {
        host: "guilty" if host in slow else "cleared" for host in hosts
    }


@pytest.mark.parametrize(("hosts", "rounds"), [("ab", 1), ("abcdef", 1), ("abcde", 2)])
def test_a_healthy_cluster_needs_one_round_and_an_odd_node_one_more(hosts, rounds):
    assert len(play("pair", hosts)[1]) == rounds


@pytest.mark.parametrize("hosts", ["ab", "abc", "abcdefgh"])
def test_when_every_pair_is_slow_nobody_is_accused(hosts):
    standings, _ = play("pair", hosts, lambda *_: True)
    assert set(outcomes(standings).split()) == {"undecided"}


@pytest.mark.parametrize(
    ("scope", "hosts"), [("node", "a"), ("pair", "abcd"), ("pair", "ab"), ("all", "ab")]
)
def test_one_slow_sample_is_only_a_warning(scope, hosts):
    standings, _ = play(scope, hosts, lambda group, n: n == 1 and set(group) <= {"a", "b"})
    assert (standings["a"].outcome, standings["a"].trial.bandwidth.status) == ("cleared", "warn")


def test_a_bad_path_between_two_good_nodes_fails_without_accusing_either():
    standings, _ = play("pair", "abcd", lambda group, _: set(group) == {"a", "b"})
    assert outcomes(standings) == "undecided undecided cleared cleared"


def test_a_crash_that_does_not_recur_is_still_a_failure():
    standings, _ = play("pair", "abcd", crashes=lambda group, n: n == 1 and group == ("a", "b"))
    assert standings["a"].trial.run.status == "fail"


def test_the_only_partner_of_an_unwell_node_is_its_victim():
    cases = Casebook([Trial(("a", "b"), PASS, {"a": PASS, "b": PASS}, SLOW, "")])
    assert [standing_of(host, cases, {"b"}).outcome for host in "ab"] == ["victim", "undecided"]


def test_a_launch_that_fails_from_one_node_is_not_charged_to_its_partner():
    runs = {"ab": Finding("error", "cannot log in"), "ca": PASS, "db": PASS}
    cases = Casebook(
        Trial(tuple(pair), run, dict.fromkeys(pair, PASS), PASS, "") for pair, run in runs.items()
    )
    assert [standing_of(host, cases).trial.launched for host in "ab"] == [False, True]
