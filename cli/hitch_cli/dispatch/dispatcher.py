"""The host process that starts agents. `life` starts it, with its lock already held."""

import logging
import os
import signal
import sys
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path
from threading import Thread

from hitch_cli.browser.client import Client
from hitch_cli.dispatch import intake, watching
from hitch_cli.dispatch.life import CLOSING_SECONDS, Dispatcher
from hitch_cli.dispatch.runs import Runs
from hitch_cli.instance import Instance

TICK_SECONDS = 0.2
LOG_BYTES = 1 << 20

log = logging.getLogger("hitch.dispatch")


def main(instance: Instance) -> None:
    dispatcher, signals = Dispatcher(instance), []
    _log_to(dispatcher.log)
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    # Never an outside driver: only hitch's own browser knows which turns hitch sent.
    runs = Runs(instance, Client(instance))
    dispatcher.announce()
    log.info("The dispatcher has started")
    runs.recover()
    for task in (intake.serve, watching.watch):
        Thread(target=task, args=[runs], daemon=True).start()
    # With its folder gone, no command could find it to stop it.
    while not signals and dispatcher.lock.exists():
        runs.heed_stops()
        time.sleep(TICK_SECONDS)
    runs.close(CLOSING_SECONDS)
    log.info("The dispatcher has stopped")
    # A thread may be waiting for the bridge or the browser.
    os._exit(0)


def _log_to(file: Path) -> None:
    handler = RotatingFileHandler(
        file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", errors="replace"
    )
    # As the engine stamps the containers' lines, so that `hitch logs` can merge them.
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("hitch").setLevel(logging.INFO)


if __name__ == "__main__":
    main(Instance(Path(sys.argv[1])))
