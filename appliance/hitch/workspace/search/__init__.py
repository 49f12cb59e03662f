"""Search in two steps: rg names candidates, then searches those that policy has opened."""
