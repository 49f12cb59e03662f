"""Other hitch appliances that the owner added."""
