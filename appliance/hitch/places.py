"""Where the appliance keeps things."""

from pathlib import Path

# Named volumes. Each is open to every uid, so its user keeps a private folder inside.
STATE_VOLUME = Path("/hitch/state")
LAYERS_VOLUME = Path("/hitch/layers")
STATE = STATE_VOLUME / "private"
LAYERS = LAYERS_VOLUME / "private"
