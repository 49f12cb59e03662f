"""What `hitch up` does on the host, done in the containers of a server that has only Docker."""
