"""GPU profiles: those in the data file beside this one, and a site's own."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fabverify.documents.schema import Positive, Schema, Text, read_named


class GpuProfile(Schema):
    name: Text
    match: re.Pattern[str]
    link: Positive
    ring: Positive
    nvls: Positive | None = None
    two_node: Positive | None = None
    pcie: Positive
    source: Text


@cache
def gpu_profiles(site_file: str | None = None) -> Mapping[str, GpuProfile]:
    """A site's own profiles come first, and replace built-in ones of the same name."""
    builtin = read_named(GpuProfile, Path(__file__).with_name("gpus.yml"))
    own = read_named(GpuProfile, Path(site_file).expanduser()) if site_file else {}
    return {**own, **builtin, **own}


def profile_of(gpu: str, site_file: str | None = None) -> GpuProfile | None:
    """By the profile's name, or by the product name that the driver gives."""
    profiles = gpu_profiles(site_file)
    matching = (profile for profile in profiles.values() if profile.match.search(gpu))
    return profiles.get(gpu.lower()) or next(matching, None)
