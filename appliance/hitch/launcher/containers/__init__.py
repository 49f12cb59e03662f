"""Every container that hitch starts, as data."""
