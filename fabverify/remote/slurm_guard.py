"""Recognises a node that admits only users with a job on it."""

import re

import paramiko

from fabverify.remote.session import UnreachableError

# The words of pam_slurm_adopt, and of the older pam_slurm.
_REFUSAL = re.compile(rb"Access denied by pam_slurm|no active jobs on this node")


def raise_if_guarded(transport: paramiko.Transport) -> None:
    """sshd sends PAM's words as a banner and hangs up, after which `get_banner` has none."""
    banner = getattr(transport.auth_handler, "banner", None)
    if isinstance(banner, bytes) and _REFUSAL.search(banner):
        raise UnreachableError(
            "Slurm refuses SSH to a node where you have no job (pam_slurm_adopt)",
            "Set fabverify_connection: slurm, which needs no SSH to the nodes.",
        )
