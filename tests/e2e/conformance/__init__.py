"""What every sandbox back end must guarantee: see `hitch.sandbox.backend`.

The tests act only as a client and as the owner, so they know nothing of how files get into a
sandbox. Each runs once for every entry of `VARIANTS` in `conftest.py`.
"""
