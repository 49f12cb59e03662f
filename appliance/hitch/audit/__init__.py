"""Records who did what, in a hash-chained log."""
