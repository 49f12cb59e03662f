"""The proof of no network, against listeners on this machine's loopback."""

import socket
import threading

from hitch.sandbox.kubernetes.network import find_reachable


def test_a_listener_is_found_among_closed_ports():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = [
            (kind, *closed.getsockname()) for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        ]
        assert find_reachable(refusing, 1) is None
        found = find_reachable([*refusing, (socket.SOCK_STREAM, *listener.getsockname())], 30)
        assert found == "{}:{}".format(*listener.getsockname())


def test_a_name_server_counts_only_if_it_answers():
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        listeners = [(socket.SOCK_DGRAM, *server.getsockname())]
        assert find_reachable(listeners, 0.05) is None
        server.recv(99)
        threading.Thread(target=lambda: server.sendto(*server.recvfrom(99))).start()
        assert find_reachable(listeners, 30)
