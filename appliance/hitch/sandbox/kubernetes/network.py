"""Proves, from inside a pod, that it has no network. As a program, it is a pod's first container.

A cluster accepts a NetworkPolicy whether or not anything enforces it. So a pod that has an
interface tries the addresses at which something always listens: its node's kubelet, the API server
and the name servers.
"""

import fcntl
import os
import re
import select
import socket
import struct
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

KUBELET_PORT = 10250
DNS_PORT = 53
# How long a proof waits for an answer. A listener in the cluster takes about a millisecond.
PROOF_SECONDS = 1
# A network plugin may take this long to apply its rules to a new pod.
RULES_SECONDS = 5

# From netdevice(7) and rtnetlink(7).
_GET_FLAGS, _IS_UP = 0x8913, 0x1
_DELETE_LINK, _REQUEST = 17, 0x1
# Asks for the root's name servers.
_DNS_QUERY = struct.pack("!6HB2H", 1, 0, 1, 0, 0, 0, 0, 2, 1)

Listener = tuple[socket.SocketKind, str, int]


def list_interfaces() -> dict[str, int]:
    """Returns the index of each interface that is up, except the loopback."""
    with socket.socket(socket.AF_UNIX) as any_socket:

        def is_up(name: str) -> bool:
            answer = fcntl.ioctl(any_socket, _GET_FLAGS, struct.pack("16s24x", name.encode()))
            return bool(struct.unpack_from("16xH", answer)[0] & _IS_UP)

        return {name: n for n, name in socket.if_nameindex() if name != "lo" and is_up(name)}


def list_listeners() -> list[Listener]:
    """Returns the addresses to try. A pod with no interface has none."""
    if not list_interfaces():
        return []
    api = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    found = [(socket.SOCK_STREAM, os.environ["NODE_ADDRESS"], KUBELET_PORT)]
    found.append((socket.SOCK_STREAM, *api))
    for server in re.findall(r"^nameserver (\S+)", Path("/etc/resolv.conf").read_text(), re.M):
        # One on the loopback would be the command's own.
        if not server.startswith(("127.", "::1")):
            found += ((kind, server, DNS_PORT) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM))
    return found


def find_reachable(listeners: list[Listener], seconds: float) -> str | None:
    """Tries them all at once, and returns the address of one that answers within `seconds`."""
    deadline, watch, tried = time.monotonic() + seconds, select.poll(), {}
    with ExitStack() as stack:
        for kind, host, port in listeners:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            attempt = stack.enter_context(socket.socket(family, kind))
            attempt.setblocking(False)
            # A firewall or a missing route may refuse at once.
            with suppress(OSError):
                with suppress(BlockingIOError):
                    attempt.connect((host, port))
                if kind is socket.SOCK_DGRAM:
                    attempt.send(_DNS_QUERY)
                is_stream = kind is socket.SOCK_STREAM
                watch.register(attempt, select.POLLOUT if is_stream else select.POLLIN)
                tried[attempt.fileno()] = f"{host}:{port}"
        while tried and (ready := watch.poll(max(deadline - time.monotonic(), 0) * 1000)):
            for descriptor, events in ready:
                if not events & select.POLLERR:
                    return tried[descriptor]
                watch.unregister(descriptor)
                del tried[descriptor]
    return None


def require_no_network(listeners: list[Listener], seconds: float = PROOF_SECONDS) -> None:
    if address := find_reachable(listeners, seconds):
        raise ConnectionError(
            f"the pod can reach {address}, so the cluster does not enforce its network policy; "
            "the owner can apply `hitch kubernetes manifests --policy FILE --init-step`"
        )


def wait_for_no_network(listeners: list[Listener]) -> None:
    deadline = time.monotonic() + RULES_SECONDS
    while find_reachable(listeners, PROOF_SECONDS):
        if time.monotonic() > deadline:
            require_no_network(listeners)
        time.sleep(0.2)


def remove_interfaces() -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        for index in list_interfaces().values():
            kernel.send(struct.pack("=IHH8x4xi8x", 32, _DELETE_LINK, _REQUEST, index))
    if left := list_interfaces():
        raise OSError(f"the pod's interfaces could not be removed: {', '.join(left)}")


if __name__ == "__main__":
    try:
        remove_interfaces() if sys.argv[1] == "remove" else wait_for_no_network(list_listeners())
    except OSError as error:
        sys.exit(str(error))
