"""Optional abilities, one package each.

The core imports none of them, and no toolset imports another. The core loads a toolset's `tools`
module by name, and its `routes` module (for the admin API) if it has one. The model reads the
docstrings of the tools, and that of `tools` as the toolset's summary.
"""
