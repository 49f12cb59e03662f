"""What waits for the owner's approval: held writes, calls marked `ask`, builds and pushes."""
