"""Downloads an address that a record names, within limits, and only from the public internet.

Records are not trusted, and a worker can often reach its cloud's metadata and internal services. So
each host is resolved once, and the connection goes to the very address that was checked.
"""

import contextlib
import functools
import http.client
import ipaddress
import socket
import ssl
import threading
import time
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from tokenloom.transforms.core.errors import printable
from tokenloom.transforms.core.rejects import Reason
from tokenloom.transforms.images.checks import MOST_BYTES, image_reject, too_large

MOST_SECONDS = 30.0
_MOST_REDIRECTS = 5
_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible and NAT64.
_HOLD_IPV4 = [ipaddress.IPv6Network(it) for it in ("::ffff:0:0/96", "::/96", "64:ff9b::/96")]


def fetch(url: str, allows_private: bool) -> bytes:
    """Raises `Rejected`. The time limit covers every redirect and the whole answer."""
    deadline, place = time.monotonic() + MOST_SECONDS, url
    try:
        for _ in range(_MOST_REDIRECTS + 1):
            answer = _get(urlsplit(place), allows_private, deadline)
            if time.monotonic() >= deadline:
                raise TimeoutError
            if isinstance(answer, bytes):
                break
            place = urljoin(place, answer)
        else:
            raise OSError(f"it redirects more than {_MOST_REDIRECTS} times")
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = printable(str(getattr(error, "strerror", None) or error)[:200])
        if time.monotonic() >= deadline:
            cause = f"it takes more than {MOST_SECONDS:g} seconds"
        raise image_reject(Reason.IMAGE_MISSING, url, f"cannot be fetched: {cause}.") from None
    if len(answer) > MOST_BYTES:
        raise too_large(url)
    return answer


def is_public(text: str) -> bool:
    """
    >>> is_public("127.0.0.1"), is_public("::ffff:127.0.0.1")
    (False, False)
    """
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        if any(address in network for network in _HOLD_IPV4):
            address = ipaddress.IPv4Address(address.packed[-4:])
        else:
            address = address.sixtofour or address
    return address.is_global and not (address.is_multicast or address.is_reserved)


def _get(url: SplitResult, allows_private: bool, deadline: float) -> bytes | str:
    """The body, up to one byte past the limit, or else where the server redirects to."""
    if url.scheme not in _PORTS or not url.hostname:
        raise ValueError("it leads to no http or https address")
    port = url.port or _PORTS[url.scheme]
    with contextlib.ExitStack() as stack:
        sock = stack.enter_context(_connect(url.hostname, port, allows_private, deadline))
        # A socket's own timeout starts anew with each byte that a slow server sends.
        timer = threading.Timer(
            deadline - time.monotonic(), _end, [stack.enter_context(sock.dup())]
        )
        timer.start()
        stack.callback(timer.cancel)
        connection = http.client.HTTPConnection(url.hostname, port)
        connection.default_port = _PORTS[url.scheme]
        if url.scheme == "https":
            sock = stack.enter_context(_tls().wrap_socket(sock, server_hostname=url.hostname))
        connection.sock = sock
        target = quote(
            f"{url.path or '/'}{'?' * bool(url.query)}{url.query}", "%/:=&?~+!$,;'@()*[]"
        )
        connection.request("GET", target, headers={"User-Agent": "tokenloom", "Accept": "image/*"})
        response = stack.enter_context(connection.getresponse())
        if response.status in _REDIRECTS and (location := response.getheader("Location")):
            return location
        if response.status != http.client.OK:
            raise OSError(f"the server answers {response.status}")
        return response.read(MOST_BYTES + 1)


def _connect(host: str, port: int, allows_private: bool, deadline: float) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    if not allows_private and not all(is_public(str(address[0])) for *_, address in found):
        raise OSError(
            "its host has a private or link-local address. If you trust the records, add "
            "--allow-private-addresses"
        )
    failure = OSError("its host has no address")
    for tried, (family, kind, protocol, _, address) in enumerate(found):
        sock = socket.socket(family, kind, protocol)
        try:
            sock.settimeout(max(deadline - time.monotonic(), 0.001) / (len(found) - tried))
            sock.connect(address)
        except OSError as error:
            sock.close()
            failure = error
        else:
            sock.settimeout(MOST_SECONDS)
            return sock
    raise failure


def _end(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
