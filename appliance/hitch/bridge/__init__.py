"""The two web applications: the public one, and the owner's."""
