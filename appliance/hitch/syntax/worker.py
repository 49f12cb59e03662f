"""The child process that parses. A file that takes too much time or memory ends it.

A request is a line, `TASK LANGUAGE SIZE...`, and then that many bytes for each text. A reply is a
line of JSON. The process exits when its stdin closes.
"""

import json
import resource
import signal
import sys
import unicodedata  # noqa: F401  Python's parser imports it on demand, when no file can be opened.
import warnings
from collections.abc import Callable

from hitch.syntax.checking import find_new_errors
from hitch.syntax.grammars import compile_query, find_symbols, load_grammar, parse, summarize
from hitch.syntax.languages import DEFINITIONS
from hitch.syntax.notebooks import render_notebook

# Processor time, so that a busy machine does not make a file look hostile.
MAX_CPU_MILLISECONDS = 500
MAX_MEMORY_BYTES = 256 * 1024 * 1024

_TASKS: dict[str, Callable[..., object]] = {
    "symbols": find_symbols,
    "summary": summarize,
    "errors": find_new_errors,
    "tree": lambda language, source: parse(language, source).has_error,
    "cells": lambda _, source: render_notebook(source),
}


def main() -> None:
    warnings.simplefilter("ignore")
    for language in DEFINITIONS:
        load_grammar(language)
    _limit_process()
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    while heading := requests.readline():
        task, language, *sizes = heading.decode().split()
        texts = [requests.read(int(size)) for size in sizes]
        if task in ("symbols", "summary"):
            compile_query(language, DEFINITIONS[language])  # Not at this file's expense.
        # The signal has no handler, so it ends the process even inside C code.
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_MILLISECONDS / 1000)
        reply = json.dumps(_TASKS[task](language, *texts), separators=(",", ":"))
        signal.setitimer(signal.ITIMER_PROF, 0)
        replies.write(reply.encode() + b"\n")
        replies.flush()


def _limit_process() -> None:
    """Limits memory, and forbids new descriptors, new processes and core dumps."""
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        resource.setrlimit(limit, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES,) * 2)


if __name__ == "__main__":
    main()
