"""The ways to start a sandbox: a container engine, or bubblewrap."""
