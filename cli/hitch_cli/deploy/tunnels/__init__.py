"""The way in from outside.

`standing.standing(stack)` gives the state of the tunnel and of the connection, and changes nothing.
Each of its `.tunnel` and `.connection` has `ok`, `state`, `message` and `advice` (lines to show).

`lifecycle.ensure(stack)` repairs a tunnel that is missing or stopped, and waits until it is ready.
Call it with the instance's lock held and the bridge running. A running tunnel is replaced only if
its specification differs, or Compose started it. Where there is no engine, nothing is done.
"""
