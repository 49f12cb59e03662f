"""Drives a browser that can reach only the pages of one running job."""
