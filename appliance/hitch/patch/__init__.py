"""Turns an untrusted patch into a changeset. Nothing here writes: `hitch.gate.patches` does.

`request` parses it into `operations`, with `envelope` or `unified`. `planning` applies those in
memory, with `matching`, `indentation`, `editing` and `encoding`. `report` builds the reply.
"""
