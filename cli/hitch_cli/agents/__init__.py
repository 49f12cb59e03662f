"""Everything that involves a coding agent on the owner's machine, such as Codex or OpenCode.

install/ adds hitch to an agent's configuration.
browser/ reads and writes the owner's ChatGPT conversations.
consult/ has the tools with which an agent asks ChatGPT.
dispatch/ starts an agent when the owner mentions it in a conversation.
handoff/ runs a plan that ChatGPT left in a project.

consult/ and dispatch/ use browser/. No other subpackage imports another; what they share is here.
All of this runs on the host, outside the sandbox.
"""
