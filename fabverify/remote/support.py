"""Which of OpenSSH's options are applied. Any other is named to the user."""

import re
from collections.abc import Iterable, Iterator

from fabverify.model.errors import InputError
from fabverify.model.target import SshOption

_APPLIED = """
    AddressFamily BatchMode BindAddress CertificateFile ChallengeResponseAuthentication Ciphers
    ForwardAgent GlobalKnownHostsFile HashKnownHosts HostKeyAlgorithms HostKeyAlias HostName
    IdentitiesOnly IdentityAgent IdentityFile KbdInteractiveAuthentication KexAlgorithms MACs
    PasswordAuthentication Port ProxyCommand ProxyJump PubkeyAuthentication RequiredRSASize
    ServerAliveInterval StrictHostKeyChecking Tag User UserKnownHostsFile
"""
# These concern a terminal, speed, logging or ssh's own housekeeping; or -T takes their place.
_OF_NO_CONSEQUENCE = """
    AddKeysToAgent CanonicalDomains CanonicalizeFallbackLocal CanonicalizeMaxDots
    ClearAllForwardings Compression ConnectionAttempts ConnectTimeout ControlMaster ControlPath
    ControlPersist EnableEscapeCommandline EscapeChar ExitOnForwardFailure FingerprintHash
    ForwardX11 ForwardX11Timeout ForwardX11Trusted IgnoreUnknown IPQoS LogLevel LogVerbose
    NumberOfPasswordPrompts ObscureKeystrokeTiming Protocol RekeyLimit RequestTTY
    ServerAliveCountMax SyslogFacility TCPKeepAlive UpdateHostKeys UseKeychain UseRoaming
    VisualHostKey XAuthLocation
"""
# fabverify does none of this, so it is only when they are switched on that they are not applied.
_ALWAYS_OFF = re.compile(
    r"gssapi\w+|canonicalize(?:hostname|permittedcnames)|checkhostip|channeltimeout|enablesshkeysign"
    r"|forkafterauthentication|forwardagent|gatewayports|hostbasedauthentication|knownhostscommand"
    r"|nohostauthenticationforlocalhost|permitlocalcommand|permitremoteopen|pkcs11provider|tunnel"
    r"|proxyusefdpass|remotecommand|revokedhostkeys|stdinnull|streamlocalbindunlink"
    r"|verifyhostkeydns"
)
_KNOWN = frozenset(f"{_APPLIED} {_OF_NO_CONSEQUENCE}".lower().split())
_SET_BY_DISTRIBUTIONS = re.compile(
    r"sendenv|gssapi\w+|\w+accepted(?:algorithms|keytypes)|casignaturealgorithms"
)
_SWITCHED_OFF = ("no", "none", "false")


def is_a_distributions(option: SshOption) -> bool:
    """Such an option is set on every machine, so a notice of it would be on every run."""
    is_system_wide = option.origin.source.startswith(("/etc/ssh/", "/etc/crypto-policies/"))
    return is_system_wide and _SET_BY_DISTRIBUTIONS.fullmatch(option.key) is not None


def unapplied(options: Iterable[SshOption]) -> Iterator[SshOption]:
    """Raises InputError for an option without which a host might wrongly be trusted."""
    for option in options:
        value = option.words[0].lower()
        if option.key == "revokedhostkeys" and value != "none":
            raise InputError(option.origin, "RevokedHostKeys is not supported; use @revoked lines")
        is_agent_path = option.key == "forwardagent" and value not in ("yes", "true")
        is_known = (option.key in _KNOWN or option.name == "-F") and not is_agent_path
        if not (is_known or (_ALWAYS_OFF.fullmatch(option.key) and value in _SWITCHED_OFF)):
            yield option
