#!/usr/bin/python3 -IS
"""Runs Chromium where it cannot see this machine's interfaces come and go.

It gives up its requests whenever an address changes, and other tests start containers all the time.
"""

import ctypes
import errno
import os
import socket
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}
LOAD, IF_EQUAL, RETURN = 0x20, 0x15, 0x06
SET_NO_NEW_PRIVS, SET_SECCOMP, FILTER = 38, 22, 2


def refuse_netlink():
    steps = [
        (LOAD, 0, 0, 0),
        (IF_EQUAL, 0, 3, SOCKET_CALL[os.uname().machine]),
        (LOAD, 0, 0, 16),
        (IF_EQUAL, 0, 1, socket.AF_NETLINK),
        (RETURN, 0, 0, 0x00050000 | errno.EAFNOSUPPORT),
        (RETURN, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert prctl(SET_SECCOMP, ctypes.c_ulong(FILTER), program) == 0


if __name__ == "__main__":
    if sys.platform == "linux":
        refuse_netlink()
    os.execvp("chromium", ["chromium", *sys.argv[1:]])
