"""What the tunnel's program has printed."""

import re
from datetime import datetime

from hitch_cli import logs
from hitch_cli.stack import Service, Stack

_READ_LINES = 200
_SHOWN_CHARS = 300
# ngrok repeats a token that it refuses. No line of either program needs such a word to be useful.
_CREDENTIAL = re.compile(r"(?<=Your authtoken: )[^\s\\\"]+|eyJ[\w+/=-]{20,}|\w{40,}")
_TROUBLE = re.compile(r" (?:ERR|FTL) |lvl=(?:eror|crit)")
_PREAMBLE = re.compile(r"^(?:t=\S+ lvl=\w+ |\S+ (?:ERR|FTL) )")
_NGROK_UP = re.compile(r'msg="(?:started tunnel|join connections)"')
_NGROK_BACK = re.compile(r'msg="client session established"')
_NGROK_DOWN = re.compile(r'msg="(?:session clos|failed to reconnect session|heartbeat timeout)')


def redacted(text: str) -> str:
    return _CREDENTIAL.sub("[hidden]", text)


def recent(stack: Stack, service: Service, count: int) -> list[str]:
    return [redacted(line.text) for line in logs.tail(stack, service, count)]


def last_trouble(stack: Stack, service: Service) -> str:
    lines = recent(stack, service, _READ_LINES)
    # Some failures, such as a refused quick tunnel, are a plain last line.
    troubles = [line for line in lines if _TROUBLE.search(line)] or lines
    return _PREAMBLE.sub("", troubles[-1])[:_SHOWN_CHARS] if troubles else ""


def ngrok_is_ready(stack: Stack, service: Service) -> bool:
    """From its log. Its API is off, since anyone who can reach that can open tunnels with it."""
    started = datetime.fromisoformat(service.started_at)
    lines = logs.tail(stack, service, _READ_LINES)
    this_run = [line.text for line in lines if datetime.fromisoformat(line.time) >= started]
    return ngrok_says_ready(this_run, is_whole=len(this_run) < _READ_LINES)


def ngrok_says_ready(lines: list[str], is_whole: bool) -> bool:
    """A session comes before its tunnel at the start, but brings it back after a break."""
    has_started = is_ready = not is_whole
    for line in lines:
        if _NGROK_UP.search(line):
            has_started = is_ready = True
        elif _NGROK_BACK.search(line):
            is_ready = has_started
        elif _NGROK_DOWN.search(line):
            is_ready = False
    return is_ready
