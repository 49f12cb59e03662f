"""Offers one capability for each worksheet in worksheets.yaml."""
