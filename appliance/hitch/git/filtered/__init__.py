"""Building the stand-in repository. Only blobs are copied: every other byte is written here."""
