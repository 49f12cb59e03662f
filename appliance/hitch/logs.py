"""What the containers print."""

import logging


def configure() -> None:
    # Libraries stay at WARNING: below that, Authlib writes whole tokens.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("hitch").setLevel(logging.INFO)
