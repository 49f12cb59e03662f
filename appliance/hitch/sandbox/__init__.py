"""Runs commands in disposable sandboxes, and takes what they change to the gate.

`run_command` goes from `tools/commands.py` to the disk through these files, in this order:

1. `request.py`   What was asked for, and the refusals that need no sandbox.
2. `commands.py`  Makes the request a job, queues it, and records how it ended.
3. `run.py`       Opens a sandbox, runs the process, and reads its changes.
4. `backend.py`   The interface to a sandbox, and what a back end must guarantee.
5. `local.py`     The back end for this machine: the launcher's sandboxes, on working copies.
6. `changes.py`   Classifies the changes, and hands the permitted ones to `gate/apply.py`.

`report.py` then words the reply. Three other callers take the same path: `session.py` (a Python
session), `verification.py` (a commit's check) and `probe.py` (the proof of isolation).
"""
