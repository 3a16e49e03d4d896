"""Applies a site's severities and waivers to results."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase

from fabverify.inventory.policy import Waiver
from fabverify.inventory.settings import Settings
from fabverify.model.results import Result


def under_policy(result: Result, settings: Mapping[str, Settings], today: date) -> Result:
    """A result about several hosts changes only if the settings of every one of them say so."""
    if result.status in ("pass", "skip") or not result.hosts:
        return result
    severities = {settings[host].checks.severities.get(result.check) for host in result.hosts}
    if result.status != "error" and len(severities) == 1 and (severity := severities.pop()):
        result = replace(result, status=severity)
    each = [_longest_waiver(result, host, settings[host]) for host in result.hosts]
    if None in each:
        return result
    waiver = min(filter(None, each), key=lambda waiver: waiver.expires)
    if waiver.expires < today:
        return replace(result, message=f"{result.message} (its waiver expired on {waiver.expires})")
    message = f"{result.message} (waived until {waiver.expires}: {waiver.reason})"
    return replace(result, status="warn", message=message, waived=True)


def _longest_waiver(result: Result, host: str, settings: Settings) -> Waiver | None:
    fitting = (
        waiver
        for waiver in settings.waivers
        if fnmatchcase(result.check, waiver.check)
        and waiver.stage in (None, result.stage)
        and (not waiver.host or host in waiver.host)
        and fnmatchcase(result.item or "", waiver.item or "*")
    )
    return max(fitting, key=lambda waiver: waiver.expires, default=None)
