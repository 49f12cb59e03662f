"""Runs commands in disposable sandboxes, and takes what they change to the gate.

`run_command` goes from `tools/commands.py` to the disk through these files, in this order:

1. `commands.py`  Makes the request a job, queues it, and records how it ended.
2. `run.py`       Opens a sandbox, runs the process, and reads its changes.
3. `local.py`     The back end for this machine. It implements `backend.py`, as `kubernetes/` does.
4. `shell.py`     Hands the command to the shell that waits in the sandbox.
5. `changes.py`   Classifies the changes, and hands the permitted ones to `gate/apply.py`.

`report.py` then words the reply. Three other callers take the same path: `session.py` (a Python
session), `verification.py` (a commit's check) and `probe.py` (the proof of isolation).
"""
