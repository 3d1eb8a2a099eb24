"""The listening socket, and the rule that a non-loopback address requires a token."""

import ipaddress
import socket

from recbole_hcmkr.errors import OptionError

TOKEN_VARIABLE = "HCMKR_TOKEN"


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No DNS look-up is made."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def validate_token(host: str, token: str | None) -> None:
    """Raise OptionError if `token` is missing for a non-loopback `host`, or is invalid in an HTTP header."""
    if not token and not is_loopback(host):
        raise OptionError(
            f"--host={host} is not a loopback address, so it requires a token. Set {TOKEN_VARIABLE} to a "
            "long random string, and have clients send the header `Authorization: Bearer TOKEN`."
        )
    if token and not all("!" <= char <= "~" for char in token):
        raise OptionError("`token` must contain only ASCII letters, digits and punctuation.")


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket; port 0 selects a free port. Raise OptionError if binding fails."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        problem = f"Cannot listen on {host}, port {port}: {error}"
        raise OptionError(f"{problem}. Choose another --host or --port.") from None
    # Connections inherit this option. Without it, each response body waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
