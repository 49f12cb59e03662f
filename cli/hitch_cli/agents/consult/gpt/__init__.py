"""The gpt_* tools: one question, review or image at a time, as runs that outlive their caller."""
