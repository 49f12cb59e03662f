"""The external driver: the owner's own program as the browser. Stored data calls it `outside`."""
