"""Optional abilities, one folder each. The core imports none of them."""
