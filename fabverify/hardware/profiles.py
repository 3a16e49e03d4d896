"""The GPU and platform profiles in the data files beside this one."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fabverify.documents.schema import Count, Positive, Schema, Text, read_named


class GpuProfile(Schema):
    name: Text
    match: re.Pattern[str]
    link: Positive
    ring: Positive
    nvls: Positive | None = None
    two_node: Positive | None = None
    pcie: Positive
    source: Text


class Platform(Schema):
    name: Text
    gpu: Text
    gpu_count: Count
    nic_count: Count
    nic_gbps: Positive


@cache
def gpu_profiles() -> Mapping[str, GpuProfile]:
    return read_named(GpuProfile, Path(__file__).with_name("gpus.yml"))


@cache
def platforms() -> Mapping[str, Platform]:
    return read_named(Platform, Path(__file__).with_name("platforms.yml"))


def profile_of(product_name: str) -> GpuProfile | None:
    return next((gpu for gpu in gpu_profiles().values() if gpu.match.search(product_name)), None)
