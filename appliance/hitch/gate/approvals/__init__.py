"""What waits for the owner: held writes, calls that policy marks `ask`, builds and pushes."""
