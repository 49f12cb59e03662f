import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitch.common.local_http import request_local

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nbody"


def request(answer, **options):
    """Returns what the client makes of a server that sends `answer` and hangs up."""
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        port = server.getsockname()[1]
        result = pool.submit(request_local, port, "GET", "/", seconds=30, **options)
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)
        return result.result()


def test_the_body_is_read_up_to_the_limit():
    assert request(WHOLE) == request(WHOLE, max_bytes=9) == (200, b"body")
    assert request(WHOLE, max_bytes=2) == (200, b"bo")


def test_a_redirect_is_not_followed():
    assert request(b"HTTP/1.1 302 Found\r\nLocation: /b\r\n\r\n", token="t") == (302, b"")


@pytest.mark.parametrize("max_bytes", [None, 9])
@pytest.mark.parametrize("answer", [WHOLE[:-1], b"not HTTP\r\n", b""])
def test_a_broken_answer_is_a_connection_error(answer, max_bytes):
    with pytest.raises(ConnectionError):
        request(answer, max_bytes=max_bytes)
