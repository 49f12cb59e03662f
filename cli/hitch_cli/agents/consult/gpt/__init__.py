"""The gpt_* tools. Each question, review or image is a run, which outlives its caller."""
