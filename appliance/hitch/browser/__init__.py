"""The ChatGPT page, its turns and its conversations."""
