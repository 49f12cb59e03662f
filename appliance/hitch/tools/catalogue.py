"""Every tool, in the order that clients list them."""

from hitch.tools import commands, orientation, reading
from hitch.tools.git import git_diff, git_log, git_status
from hitch.tools.tool import Tool

TOOLS: tuple[Tool, ...] = (
    # Orientation, reading and search
    orientation.list_workspaces,
    orientation.workspace_info,
    reading.list_directory,
    reading.read_file,
    reading.read_files,
    reading.search_workspace,
    # Git
    git_status,
    git_diff,
    git_log,
    # Writing
    # Commands
    commands.run_command,
)
