"""The node shapes that fabverify_platform can name."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fabverify.documents.schema import Count, Positive, Schema, Text, read_named
from fabverify.model.benchmarks import Fabric


class Platform(Schema):
    name: Text
    gpu: Text  # the name of a GPU profile
    gpu_count: Count
    nic_count: Count
    nic_gbps: Positive
    fabric: Fabric | None = None  # only where the shape comes with no other
    nvlink_nodes: Count | None = None  # where NVLink spans nodes


@cache
def platforms() -> Mapping[str, Platform]:
    return read_named(Platform, Path(__file__).with_name("platforms.yml"))
