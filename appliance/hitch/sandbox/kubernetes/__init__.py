"""The back end for a cluster: each command runs in a pod, which one stream joins to the bridge.

    bridge -- launcher -- API server -- kubelet -- agent -- sandbox

In the bridge: `backend.py`, `pool.py`, `connection.py` and `remote_copy.py`.
In the pod: `agent.py`, `network.py` and `loopback.py`.
Both ends speak the frames of `stream.py`.
"""
