"""The launcher for `sandbox.backend: kubernetes`. It has a token, and not the engine's socket."""
