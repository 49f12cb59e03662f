"""What the owner's side does for `sandbox.backend: kubernetes`: manifests, a token and images."""
