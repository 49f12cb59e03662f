"""The launcher for `sandbox.backend: kubernetes`. It holds the cluster's token, and no socket."""
