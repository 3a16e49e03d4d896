import json

import pytest

from fabverify.model.secrets import MASK, Redactor


@pytest.mark.parametrize(
    "form",
    [
        '{"HF_TOKEN": "%s", "rank": "3"}',
        "{'api_key':'%s', 'rank': 3}",
        json.dumps('{"password": "%s"}'),
        "HF_TOKEN: %s",
        "curl -H 'Authorization: Bearer %s' x",
        "Authorization: Basic %s",
    ],
)
def test_a_secret_after_a_colon_or_a_scheme_is_masked_and_nothing_else(form):
    assert Redactor()(form % "hf_a.b-c") == form % MASK


def test_a_quote_inside_a_value_does_not_end_it():
    assert json.loads(Redactor()(json.dumps({"token": 'a"b c'}))) == {"token": MASK}


@pytest.mark.parametrize(
    "text", ["sudo: password: incorrect", '{"tokens": 5, "NCCL_IB_PKEY": "1"}']
)
def test_other_text_with_colons_is_left_alone(text):
    assert Redactor()(text) == text
