# The default. The model may also run commands, each in its own container.
version: 1
extends: write
mode: write-exec
