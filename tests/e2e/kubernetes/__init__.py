"""What is particular to the Kubernetes back end. `scripts/cluster` runs these on a real cluster."""
