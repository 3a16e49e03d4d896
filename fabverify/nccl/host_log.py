"""Gathers one host's INFO messages into a HostLog."""

import re

from fabverify.nccl.runs import HostLog
from fabverify.nccl.signatures import Signature, fallback_reason

_ROUTE = re.compile(r"via NET/([A-Za-z][\w -]{0,40})/\d+(?:\(\d+\))?(/GDRDMA)?")
_DEVICE = re.compile(r"\[\d+\] ?([\w.-]+):\d+")
_PROVIDER = re.compile(r"Selected [Pp]rovider is ([\w;]+)")
_USING_NETWORK = "Using network "
_MAX_NAMES = 8


class HostLogBuilder:
    def __init__(self) -> None:
        # Dictionaries serve as ordered sets.
        self._chosen: dict[str, None] = {}
        self._routes: dict[str, None] = {}
        self._hints: dict[str, Signature] = {}
        self._provider: str | None = None
        self._devices: tuple[str, ...] = ()
        self._gdr_channels = 0
        self._plain_channels = 0
        self._cross_node_nvlink = False

    def add(self, message: str) -> None:
        if " via " in message:
            self._add_channel(message)
        elif message.startswith(_USING_NETWORK):
            _note(self._chosen, message.removeprefix(_USING_NETWORK).strip()[:40])
        elif message.startswith("NET/IB : Using"):
            self._devices = tuple(_DEVICE.findall(message.partition(";")[0]))
        elif message.startswith(("NET/", "NCCL_", "Failed to open")):
            if provider := _PROVIDER.search(message):
                self._provider = provider[1]
            if reason := fallback_reason(message):
                self._hints[reason.name] = reason

    def _add_channel(self, message: str) -> None:
        if route := _ROUTE.search(message):
            _note(self._routes, route[1])
            self._gdr_channels += bool(route[2])
            self._plain_channels += not route[2]
        elif "via P2P/MNNVL" in message:
            self._cross_node_nvlink = True

    def build(self) -> HostLog:
        return HostLog(
            chosen=tuple(self._chosen),
            routes=tuple(self._routes),
            provider=self._provider,
            devices=self._devices,
            gdr_channels=self._gdr_channels,
            plain_channels=self._plain_channels,
            cross_node_nvlink=self._cross_node_nvlink,
            hints=tuple(self._hints.values()),
        )


def _note(names: dict[str, None], name: str) -> None:
    if name and len(names) < _MAX_NAMES:
        names[name] = None
