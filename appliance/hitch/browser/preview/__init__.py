"""What runs in a preview's container: a Chromium with an empty profile, driven line by line."""
