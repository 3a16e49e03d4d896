"""The ends of a cable, and the several ways in which devices and ports are spelt."""

import re
from functools import lru_cache
from typing import NamedTuple

MAX_NAME = 100  # characters; a longer number in a name could not be folded into a host list

_ETHERNET = re.compile(r"^(?:ethernet|ether|eth|et|e)(?=\d)")
_ONLY_A_NUMBER = re.compile(r"^(?:port|p|ib)[-#]?(?=\d)")
_MAC = re.compile(r"[0-9a-f]{2}(?:[:.-]?[0-9a-f]{2}){5}")


class End(NamedTuple):
    device: str
    port: str

    def __str__(self) -> str:
        return f"{self.device} {port_in_words(self.port)}"


def port_in_words(port: str) -> str:
    return f"port {port}" if port[:1].isdecimal() and ":" not in port else port


@lru_cache(maxsize=4096)
def port_key(port: str) -> str:
    """Equal for Eth1/1 and "Ethernet 1/1", for "Port 07" and 7, and for two spellings of a MAC."""
    key = "".join(port.lower().split())
    if _MAC.fullmatch(key):
        return re.sub(r"[:.-]", "", key)
    key = _ONLY_A_NUMBER.sub("", _ETHERNET.sub("eth", key))
    key = re.sub(r"^(\d+)[.,]0+$", r"\1", key)  # a spreadsheet's idea of a whole number
    return re.sub(r"(?<!\d)0+(?=\d)", "", key)


def short_name(device: str) -> str:
    """In lower case and without its domain. An address stays whole."""
    first = device.lower().partition(".")[0]
    return device.lower() if first.isdecimal() else first


def as_name(text: str) -> str:
    """What a device says of itself, made fit to stand where a host's name does."""
    return re.sub(r"[^\w.:/-]+", "_", text.strip(), flags=re.ASCII).strip("_-")[:MAX_NAME]
