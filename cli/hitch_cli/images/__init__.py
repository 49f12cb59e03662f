"""Building hitch's images."""
