"""OpenSSH certificates, of hosts and of users."""

import base64
import time
from collections.abc import Collection
from functools import lru_cache

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import SSHCertificate, SSHCertificateType

from fabverify.remote.known_hosts import HostKey


@lru_cache(maxsize=64)
def _parse(blob: bytes) -> SSHCertificate | None:
    try:
        line = paramiko.Message(blob).get_binary() + b" " + base64.b64encode(blob)
        identity = serialization.load_ssh_public_identity(line)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return identity if isinstance(identity, SSHCertificate) else None


def _as_host_key(key: serialization.SSHCertPublicKeyTypes) -> HostKey:
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return HostKey(*line.decode().split())


def certified_key(blob: bytes) -> bytes | None:
    """The public key that a certificate is for. None if `blob` is no certificate."""
    certificate = _parse(blob)
    return base64.b64decode(_as_host_key(certificate.public_key()).base64) if certificate else None


def authority_of(blob: bytes) -> HostKey | None:
    """Who signed a certificate, if the signature holds."""
    if not (certificate := _parse(blob)):
        return None
    try:
        certificate.verify_cert_signature()
        return _as_host_key(certificate.signature_key())
    except (InvalidSignature, ValueError, UnsupportedAlgorithm):
        return None


def why_not_current(blob: bytes) -> str | None:
    certificate = _parse(blob)
    if certificate and time.time() < certificate.valid_after:
        return "is not valid yet"
    return "has expired" if certificate and time.time() >= certificate.valid_before else None


def why_not_for_host(blob: bytes, host: str, authorities: Collection[HostKey]) -> str | None:
    """None if the certificate vouches for `host`."""
    certificate = _parse(blob)
    if not certificate or authority_of(blob) not in authorities:
        return "is not signed by a known @cert-authority"
    if certificate.type != SSHCertificateType.HOST:
        return "is a user's, not a host's"
    if certificate.critical_options:
        return "has critical options"
    # As in OpenSSH, one that names no host is good for any.
    if certificate.valid_principals and host.encode() not in certificate.valid_principals:
        return "is for another name"
    return why_not_current(blob)
