import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabverify.model.record import Coverage, RunRecord, Stop, completeness
from fabverify.model.results import Result
from fabverify.reports.junit import junit

KINDS = ("pass", "warn", "fail", "error", "skip:busy", "skip:not-applicable")
NO_BENCHMARKS = Coverage(1)


def record_of(kinds, coverage=NO_BENCHMARKS, stop=None, strict=False):
    results = [
        Result(status, "m", skip_reason=why or None, check="a.b", stage="s", hosts=(f"h{index}",))
        for index, (status, _, why) in enumerate(kind.partition(":") for kind in kinds)
    ]
    results.append(completeness(results, coverage, stop))
    return RunRecord("i", "p", "", strict=strict, stop=stop, results=tuple(results))


@pytest.mark.parametrize(
    ("kinds", "options", "verdict", "code"),
    [
        (["pass", "warn", "skip:busy"], {}, "pass", 0),
        (["error", "fail"], {}, "fail", 1),
        (["pass", "error"], {}, "incomplete", 3),
        ([], {}, "incomplete", 3),
        (["skip:not-applicable"], {}, "incomplete", 3),
        (["pass"], {"coverage": Coverage(4, 3, 4)}, "incomplete", 3),
        (["pass"], {"coverage": Coverage(4, 3, 3)}, "pass", 0),
        (["pass", "skip:out-of-time"], {}, "incomplete", 3),
        (["pass", "skip:out-of-time"], {"coverage": Coverage(2, 2, 2)}, "incomplete", 3),
        (["pass", "skip:out-of-time"], {"coverage": Coverage(2, 2, 1)}, "pass", 0),
        (["pass", "warn"], {"strict": True}, "fail", 1),
        (["pass", "skip:busy"], {"strict": True}, "fail", 1),
        (["pass", "skip:not-applicable"], {"strict": True}, "pass", 0),
        (["fail"], {"stop": Stop("SIGTERM", signal=15)}, "interrupted", 143),
        ([], {"stop": Stop("typo", bad_input=True)}, "incomplete", 2),
    ],
)
def test_verdict_and_exit_code(kinds, options, verdict, code):
    record = record_of(kinds, **options)
    assert (record.verdict, record.exit_code) == (verdict, code)


@given(
    st.lists(st.sampled_from(KINDS), max_size=4),
    st.builds(Coverage, st.just(2), st.integers(0, 2), st.integers(0, 2)),
    st.sampled_from([None, Stop("killed"), Stop("SIGINT", 2), Stop("typo", bad_input=True)]),
    st.booleans(),
)
def test_junit_is_green_exactly_when_the_exit_code_is_0(kinds, coverage, stop, strict):
    record = record_of(kinds, coverage, stop, strict)
    xml = "".join(junit(record))
    assert ("<failure" not in xml and "<error" not in xml) == (record.exit_code == 0)
