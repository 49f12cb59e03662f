"""A browser for the pages that a job serves."""
