"""Sets up logging and speeds up imports at the start of each container's process."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel


def configure_logging() -> None:
    # Libraries stay at WARNING: below that, Authlib writes whole tokens.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("hitch").setLevel(logging.INFO)


@contextmanager
def lean_imports() -> Iterator[None]:
    """Makes the imports inside it faster. They are nearly all of a process's start-up time."""
    # MCP's SDK and FastAPI define hundreds of models that hitch never uses. This way each is
    # compiled at its first use, and checks just the same.
    BaseModel.model_config["defer_build"] = True
    # Imported objects live until exit, so scanning them for garbage only costs time.
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
