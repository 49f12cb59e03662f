"""Where the Dockerfiles and built-in policies are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

_IN_WHEEL = PACKAGE.parent / "hitch_bundle"
# Holds `Dockerfile`, `images/` and `policies/`: beside the package in a wheel, else the checkout.
BUNDLE = _IN_WHEEL if _IN_WHEEL.is_dir() else PACKAGE.parents[1]
