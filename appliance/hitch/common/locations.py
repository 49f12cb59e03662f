"""Says where hitch's own files are: those that it ships, and those that it stores."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

_IN_WHEEL = PACKAGE.parent / "hitch_bundle"
# Holds `Dockerfile`, `images/` and `policies/`: beside the package in a wheel, else the checkout.
BUNDLE = _IN_WHEEL if _IN_WHEEL.is_dir() else PACKAGE.parents[1]

# Named volumes. Each is open to every uid, so its user keeps a private folder inside.
STATE_VOLUME = Path("/hitch/state")
LAYERS_VOLUME = Path("/hitch/layers")
# The launcher's socket, and all that it mounts by path. The bridge has it read-only.
LAUNCHER_VOLUME = Path("/hitch/launcher")
PROFILE_VOLUME = Path("/hitch/profile")
# The way to a cluster, from the owner's state folder. Only the launcher has it, read-only.
CLUSTER = Path("/hitch/cluster")
# Read-only mounts go here. At its own path, one could cover the image's files or a part of a
# workspace.
READ_ONLY_MOUNTS = Path("/hitch/loans")

# Set only for a bridge that runs with no engine. This folder then replaces the volumes.
FOLDER_VARIABLE = "HITCH_PROCESS_FOLDER"
_FOLDER = os.environ.get(FOLDER_VARIABLE)
HAS_ENGINE = _FOLDER is None

STATE = STATE_VOLUME / "private" if _FOLDER is None else Path(_FOLDER, "state")
LAYERS = LAYERS_VOLUME / "private" if _FOLDER is None else Path(_FOLDER, "layers")
LAUNCHER = LAUNCHER_VOLUME / "private" if _FOLDER is None else LAYERS / "launcher"
# Holds the working copies. With an engine, each is a volume of its own.
COPIES = Path("/hitch/copies") if _FOLDER is None else LAYERS / "working-copies"
