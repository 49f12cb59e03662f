"""The checks of `hitch doctor`. A check only looks, and may name a repair."""
