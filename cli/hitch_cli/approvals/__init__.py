"""The owner's side of approvals: showing, asking, and what then runs on the host."""
