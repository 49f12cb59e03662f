"""Drives a Chromium with an empty profile in a preview's container, to test the project's pages."""
