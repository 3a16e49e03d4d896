"""Recognises a node that admits only users with a job on it."""

import re

from fabverify.remote.session import UnreachableError

# The words of pam_slurm_adopt, and of the older pam_slurm.
_REFUSAL = re.compile(r"Access denied by pam_slurm|no active jobs on this node")


def slurm_refusal(banner: str) -> UnreachableError | None:
    """sshd sends PAM's words as a banner before it hangs up."""
    if not _REFUSAL.search(banner):
        return None
    return UnreachableError(
        "Slurm refuses SSH to a node where you have no job (pam_slurm_adopt)",
        "Set fabverify_connection: slurm, which needs no SSH to the nodes.",
    )
