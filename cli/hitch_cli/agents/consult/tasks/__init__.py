"""The [C2C] protocol: ChatGPT plans and reviews, and a local agent does the work."""
