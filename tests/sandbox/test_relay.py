"""Both ends of the relay in this process, between listeners that the tests start."""

import io
import random
import socket
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from hitch.sandbox import relay
from hitch.sandbox.relay import HEADER, FrameKind, RelayEnd, connect_to_loopback, start_thread
from support.appliance import eventually


class Relayed:
    def __init__(self, stack):
        self.stack, self.refusals = stack, []
        self.server, self.listener = (
            self.keep(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        near, far = map(self.keep, socket.socketpair())
        connect = partial(connect_to_loopback, self.server.getsockname()[1])
        refused = partial(self.refusals.append, True)
        self.near = RelayEnd(near.makefile("rb"), near.sendall, on_refused=refused)
        self.far = RelayEnd(far.makefile("rb"), far.sendall, lambda _: connect())
        for work in (self.near.receive, self.far.receive, partial(self.near.accept, self.listener)):
            start_thread(work)

    def keep(self, each):
        self.stack.callback(close, each)
        return each

    def dial(self):
        return self.keep(socket.create_connection(self.listener.getsockname()))

    def pair(self):
        return self.dial(), self.keep(self.server.accept()[0])

    def wait_until_idle(self):
        eventually(lambda: not (self.near._connections or self.far._connections))


def close(each):
    with each, suppress(OSError):
        each.shutdown(socket.SHUT_RDWR)


def read_all(connection):
    return b"".join(iter(partial(connection.recv, 1 << 20), b""))


def flood(connection):
    with suppress(OSError):
        while True:
            connection.sendall(bytes(1 << 20))


@pytest.fixture
def relayed(monkeypatch):
    monkeypatch.setattr(relay, "MAX_CONNECTIONS", 2)
    with ExitStack() as stack:
        yield Relayed(stack)


def test_every_byte_arrives_and_an_answer_can_follow_the_end_of_the_request(relayed):
    client, server = relayed.pair()
    data = random.Random(1).randbytes(3_000_000)
    start_thread(lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR)))
    assert read_all(server) == data
    start_thread(lambda: (server.sendall(data[::-1]), server.close()))
    assert read_all(client) == data[::-1]
    relayed.wait_until_idle()


def test_a_stalled_connection_holds_up_no_other_and_ends_when_its_reader_leaves(relayed):
    stalled, source = relayed.pair()
    flooding = start_thread(partial(flood, source))
    eventually(lambda: relayed.near._connections[0].inbox.qsize() >= relay.WINDOW_CHUNKS - 1)
    client, server = relayed.pair()
    server.sendall(b"x")
    assert client.recv(1) == b"x"
    for each in (stalled, client, server):
        each.close()
    flooding.join()
    relayed.wait_until_idle()


def test_a_connection_over_the_limit_waits_for_its_turn(relayed):
    first, _ = relayed.pair(), relayed.pair()
    relayed.dial().sendall(b"third")
    relayed.server.settimeout(0.2)
    with pytest.raises(TimeoutError):
        relayed.server.accept()
    relayed.server.settimeout(None)
    for each in first:
        each.close()
    assert relayed.keep(relayed.server.accept()[0]).recv(5) == b"third"


def test_a_refused_connection_is_closed_and_reported(relayed):
    def refuse(target):
        raise ConnectionRefusedError

    relayed.far._connect = refuse
    assert [read_all(relayed.dial()) for _ in range(3)] == [b""] * 3
    assert len(relayed.refusals) == 3
    relayed.wait_until_idle()


@pytest.mark.parametrize(
    "frames",
    [
        HEADER.pack(FrameKind.OPEN, 1, 0),
        HEADER.pack(FrameKind.DATA, 1, relay.CHUNK_BYTES + 1),
        (HEADER.pack(FrameKind.DATA, 0, 1) + b"x") * (relay.WINDOW_CHUNKS + 2),
    ],
    ids=["open", "large", "over-the-window"],
)
def test_the_host_stops_reading_at_a_frame_that_breaks_the_protocol(frames):
    harmless = HEADER.pack(FrameKind.END, 9, 0)
    reader = io.BytesIO(harmless + frames + harmless)
    host = RelayEnd(reader, lambda data: None)
    host._connections[0] = relay._RelayedConnection(0)
    host.receive()
    assert (reader.read(), list(host._connections)) == (harmless, [0])
