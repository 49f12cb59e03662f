"""The instructions that hold for a path, each traced to its file and line."""
