import json
from xml.etree import ElementTree

import pytest
import xmlschema
from hypothesis import given
from hypothesis import strategies as st

from fabverify.model.record import RunRecord
from fabverify.model.results import Result
from fabverify.reports.console import summary
from fabverify.reports.files import replace_file
from fabverify.reports.html import html
from fabverify.reports.json_report import json_report
from fabverify.reports.junit import junit
from tests.support import corpus


def result(status="fail", message="wrong", host="gpu001", check="a.b", **fields):
    return Result(status, message, check=check, stage="preflight", hosts=(host,), **fields)


def record(*results):
    return RunRecord("i.yml", "p", "2026-01-02T03:04:05+00:00", 0.1 + 0.2, results=results)


def screen(*results, **options):
    return [line.plain for line in summary(record(*results), 100, **options)]


EVERY_STATUS = [result(s, item=s) for s in ("pass", "warn", "fail", "error", "skip")]


def test_junit_maps_each_status_to_its_element():
    root = ElementTree.fromstring("".join(junit(record(*EVERY_STATUS))))

    tags = [[child.tag for child in case] for case in root.iter("testcase")]
    assert tags == [["system-out"], ["system-out"], ["failure"], ["error"], ["skipped"]]
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "1"]


def test_junit_is_valid_against_the_xunit_schema():
    schema = xmlschema.XMLSchema(corpus("junit-10.xsd"))
    assert list(schema.iter_errors("".join(junit(record(*EVERY_STATUS))))) == []


def test_dots_in_a_host_name_do_not_split_the_jenkins_tree():
    xml = "".join(junit(record(result(host="gpu1.example.org"))))
    assert 'classname="fabverify.preflight.gpu1_example_org"' in xml


@given(st.text(st.characters(exclude_categories=())))
def test_any_message_leaves_the_reports_well_formed_and_red(message):
    failed = record(result(message=message))

    assert ElementTree.fromstring("".join(junit(failed))).find(".//failure") is not None
    assert json.loads("".join(json_report(failed)))["verdict"] == "fail"


def test_text_from_a_node_stays_text():
    hostile = result(message="<script>[bold]{{ 7*7 }}")

    assert "&lt;script&gt;[bold]{{ 7*7 }}" in "".join(html(record(hostile)))
    assert "FAIL  gpu001  a.b: <script>[bold]{{ 7*7 }}" in screen(hostile)


def test_equal_findings_fold_across_hosts_and_items():
    lines = screen(
        *(
            result(host=f"gpu00{host}", item=f"mlx5_{nic}", remedy="Mend it.")
            for host in (3, 7, 8, 9)
            for nic in (0, 1)
        ),
        result(message="wrong in another way"),
    )
    assert lines[3:] == [
        "FAIL  gpu[003,007-009]  a.b mlx5_[0-1]: wrong",
        "      fix: Mend it.",
        "FAIL  gpu001  a.b: wrong in another way",
    ]


def test_the_summary_fits_a_screen_and_says_what_it_left_out():
    results = [result("warn", f"odd {n}", f"gpu{n}", remedy="Look.") for n in range(200)]
    results.append(result("fail", host="last"))

    lines = screen(*results)

    assert len(lines) < 40
    assert lines[3].startswith("FAIL  last")
    assert "187 more" in lines[-1]
    assert len(screen(*results, everything=True)) > 400


def test_a_report_that_fails_midway_leaves_the_old_one_whole(tmp_path):
    def pieces():
        yield "half"
        raise RuntimeError

    (tmp_path / "junit.xml").write_text("old")
    with pytest.raises(RuntimeError):
        replace_file(tmp_path / "junit.xml", pieces())

    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("junit.xml", "old")]
