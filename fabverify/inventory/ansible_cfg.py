"""ansible.cfg is not applied. Where it holds a site's way of logging in, that is pointed out."""

import configparser
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_VARIABLES = {
    ("defaults", "remote_user"): "ansible_user",
    ("defaults", "remote_port"): "ansible_port",
    ("defaults", "private_key_file"): "ansible_private_key_file",
    ("ssh_connection", "ssh_args"): "ansible_ssh_args",
    ("ssh_connection", "ssh_common_args"): "ansible_ssh_common_args",
    ("ssh_connection", "ssh_extra_args"): "ansible_ssh_extra_args",
}


def unread_login_settings(is_set: Callable[[str], bool]) -> Iterator[str]:
    """A notice for each login setting there whose variable is not set, as Ansible would use it."""
    name = os.environ.get("ANSIBLE_CONFIG", "ansible.cfg")
    for (_, key), variable in _settings_in(Path(name).absolute()).items():
        if not is_set(variable):
            yield f"{name} is not read; for its {key}, set {variable}"


@cache
def _settings_in(file: Path) -> dict[tuple[str, str], str]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(file, encoding="utf-8-sig")
    return {place: variable for place, variable in _VARIABLES.items() if parser.has_option(*place)}
