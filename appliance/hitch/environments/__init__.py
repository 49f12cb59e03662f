"""What a project needs installed, and the layer that holds it. Nothing here has a network."""
