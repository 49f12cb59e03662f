"""The appliance: everything that runs in hitch's own containers."""

__version__ = "0.1.0"
