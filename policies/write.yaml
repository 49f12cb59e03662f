# The model may also edit files.
version: 1
extends: readonly
mode: write
