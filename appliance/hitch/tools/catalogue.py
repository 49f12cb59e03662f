"""Every tool, in the order that clients list them."""

from hitch.tools import commands, git, orientation, patch, reading
from hitch.tools.tool import Tool

TOOLS: tuple[Tool, ...] = (
    orientation.list_workspaces,
    orientation.workspace_info,
    reading.list_directory,
    reading.read_file,
    reading.read_files,
    reading.search_workspace,
    git.git_status,
    git.git_diff,
    git.git_log,
    patch.apply_patch,
    commands.run_command,
)
