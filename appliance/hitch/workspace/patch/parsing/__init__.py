"""From a patch's text to operations. Nothing here looks at a file."""
