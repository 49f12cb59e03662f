"""Opens the workspace and the folder that a program on the host works in."""

import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hitch.common.errors import Code, HitchError
from hitch.git import repository
from hitch.git.hidden_files import open_workspace
from hitch.policy import folder_config
from hitch.policy.folder_config import FolderConfig
from hitch.workspace.paths import WorkspacePath, read_folder_config
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch_cli.deploy import host, roots
from hitch_cli.deploy.bridge_state import BridgeHistory
from hitch_cli.deploy.instance import Instance

_LIMITS = {"max_iterations", "browser_idle_minutes"}


@dataclass(frozen=True)
class AgentWorkdir:
    workspace: Workspace
    # The working directory, where an agent's relative paths start.
    folder: WorkspacePath

    @classmethod
    def find(cls, instance: Instance, start: Path) -> Self:
        """Opens the innermost registered root that holds `start`, under the current policy."""
        start = start.resolve()
        if not (root := roots.innermost(str(start), instance.config().roots)):
            raise HitchError(
                Code.NO_WORKSPACE,
                f"{start} is in no workspace that hitch serves.",
                "The owner can add the project's folder with `hitch workspace add DIR`.",
            )
        return cls.inside(instance, root, start)

    @classmethod
    def inside(cls, instance: Instance, root: str, start: Path) -> Self:
        config, registration = instance.config(), repository.discover_registration(Path(root))
        try:
            workspace = open_workspace(
                registration,
                host.load_policy(config),
                host.describe(instance, config),
                BridgeHistory(instance),
            )
        except OSError as error:
            message = f"{registration.root} cannot be opened: {error.strerror}."
            hint = "See `hitch workspace list`."
            raise HitchError(Code.WORKSPACE_UNAVAILABLE, message, hint) from error
        # The root is closed only when it is collected, since its paths may outlive this call.
        weakref.finalize(workspace.root, os.close, workspace.root.descriptor)
        return cls(workspace, workspace.resolve(str(start)))

    @property
    def project(self) -> WorkspacePath:
        return project_of(self.folder)

    @property
    def config(self) -> FolderConfig:
        """The settings of the nearest .c2c.json that has each key, up to ~/.c2c.json.

        For a limit, the lowest value applies.
        """
        files = [
            (each.prefix + folder_config.CONFIG_FILE, _read_config(each))
            for each in self.folder.ancestors()
        ]
        own = Path.home() / folder_config.CONFIG_FILE
        files.append((str(own), own.read_bytes() if own.is_file() else None))
        found = [
            folder_config.parse_config(name, data)
            for name, data in reversed(files)
            if data is not None
        ]
        given = {key: getattr(each, key) for each in found for key in each.model_fields_set}
        for key in given.keys() & _LIMITS:
            given[key] = min(getattr(each, key) for each in found if key in each.model_fields_set)
        return FolderConfig().model_copy(update=given)


def _read_config(folder: WorkspacePath) -> bytes | None:
    with folder.folder() as descriptor:
        return read_folder_config(descriptor, folder.prefix, folder_config.CONFIG_FILE)
