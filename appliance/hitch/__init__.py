"""Everything that runs in hitch's own containers. The command line is in `hitch_cli`."""

__version__ = "0.1.0"
