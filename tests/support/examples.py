"""Settings for property tests: the same few examples every time, or new ones on request."""

import os

from hypothesis import HealthCheck, Phase, settings

# `HITCH_EXAMPLES=50 pytest tests/unit/properties` tries 50 times as many, and other ones.
TIMES = int(os.environ.get("HITCH_EXAMPLES", "0"))


def examples(count):
    return settings(
        max_examples=count * (TIMES or 1),
        derandomize=not TIMES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        # Shrinking on real files and containers would outlast a test's time limit.
        phases=[Phase.explicit, Phase.generate],
    )
