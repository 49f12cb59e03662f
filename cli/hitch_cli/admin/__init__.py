"""What the owner does with an instance: policy, approvals, audit, changes, sharing and builds."""
