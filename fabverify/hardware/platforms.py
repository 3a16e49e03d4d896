"""The node shapes that fabverify_platform can name."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fabverify.documents.schema import Count, Positive, Schema, Text, read_named


class Platform(Schema):
    name: Text
    gpu: Text  # the name of a GPU profile
    gpu_count: Count
    nic_count: Count
    nic_gbps: Positive


@cache
def platforms() -> Mapping[str, Platform]:
    return read_named(Platform, Path(__file__).with_name("platforms.yml"))
