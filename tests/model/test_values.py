import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabverify.model.hostlist import fold, unfold
from fabverify.model.secrets import MASK, Redactor, is_secret_name
from fabverify.model.text import printable
from fabverify.model.units import parse_size
from fabverify.model.versions import VersionRange


def test_hosts_fold_and_odd_names_stay_whole():
    names = ["gpu008", "gpu003", "gpu007", "gpu009", "10.0.0.1", "a&b", "::1"]
    assert fold(names) == "gpu[003,007-009],10.0.0.1,a&b,::1"


@given(st.sets(st.from_regex(r"(gpu|r[12]n)[0-9]{1,3}(-ib)?", fullmatch=True), min_size=1))
def test_folding_loses_no_host(names):
    assert set(unfold(fold(names))) == names


@pytest.mark.parametrize(
    "span", [f"0-3-{'6' * 60}", "-99999999-1", "1_0-9_9999999", "+1-+99999999", "1 - 99999999"]
)
def test_no_spelling_takes_a_range_past_the_limit(span):
    with pytest.raises(ValueError, match=r"not a range|more than 100,000 hosts"):
        unfold(f"n[{span}]")


def test_a_name_with_an_absurd_number_is_listed_as_it_is():
    assert fold(["n1", "n2", name := "n" + "7" * 200]) == f"n[1-2],{name}"


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 8 << 30), ("8G", 8 << 30), ("8 GB", 8 * 10**9), ("1.5k", 1536), ("512", 512)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["8Gb", "", "-1G", "8 gigs", "9" * 400])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(ValueError, match=r"bits or bytes|not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("wanted", "version", "admitted"),
    [
        ("550.90", "550.90.07", True),
        ("550.9", "550.90.07", False),
        (">=550.90", "550.127.08", True),
        (">=550.90", "550.54.15", False),
        (">=550, <580", "580.178.04", False),
        ("550.*", "550.54.15", True),
    ],
)
def test_versions_compare_part_by_part(wanted, version, admitted):
    assert VersionRange(wanted).admits(version) is admitted


def test_secrets_are_masked_by_value_and_by_name():
    text = Redactor(["hunter2"])("login hunter2; HF_TOKEN=abc DB_PASSWORD='x y' NCCL_IB_PKEY=1")
    assert text == f"login {MASK}; HF_TOKEN={MASK} DB_PASSWORD={MASK} NCCL_IB_PKEY=1"


@pytest.mark.parametrize("name", ["ansible_ssh_private_key_file", "bypass", "NCCL_IB_PKEY"])
def test_names_that_only_look_secret(name):
    assert not is_secret_name(name)


def test_escapes_go_whole():
    assert printable("\x1b[31mred\x1b[0m\x00\r\x1b]0;title\x07\tok") == "red\tok"


@pytest.mark.parametrize(
    "text",
    [
        "docker login --password Hunter2xyz",
        "https_proxy=http://user:Hunter2xyz@proxy:3128",
        "NGC_KEY=Hunter2xyz bmc_pwd=Hunter2xyz",
        shlex.quote(shlex.quote("NOTE=it's Hunter2xyz")),
    ],
)
def test_other_ways_of_writing_a_secret(text):
    assert "Hunter2xyz" not in Redactor(["it's Hunter2xyz"])(text)


def test_a_password_that_is_a_word_is_not_given_away_inside_other_words():
    assert Redactor(["root"])("--allow-run-as-root root") == f"--allow-run-as-root {MASK}"
