"""Runs the two phases of a build: the fetch, and then the build proper.

The fetch has a network and stubs of the manifests. The build has the source, and no network.
"""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from urllib.parse import urlsplit

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.environments.builds import PreparedBuild
from hitch.environments.choices import BuildChoices
from hitch.environments.ecosystems import LOCK_FILES
from hitch.environments.parts import (
    InstalledToolchain,
    Language,
    PackageManager,
    ProjectPart,
    Toolchain,
    activation_script,
)
from hitch.environments.status import FinishBuildRequest
from hitch.launcher.containers.builder import (
    builder_spec,
    fetcher_spec,
    installer_spec,
)
from hitch.launcher.containers.databases import SERVICE_PROGRAMS
from hitch.launcher.containers.environment import ProjectEnvironment
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.launcher.containers.services import PYTHON
from hitch.reading.source_folder import table
from hitch_cli.admin.environments import project_image, stubs
from hitch_cli.admin.environments.containers import BuildContainer, BuildLog, BuildStep
from hitch_cli.admin.environments.indexes import PLACEHOLDER, IndexAccess
from hitch_cli.admin.environments.network import FETCH_VARIABLES, FetchNetwork, open_network
from hitch_cli.admin.environments.packages import (
    NamedPackages,
    list_locked,
    list_packages,
    list_versions,
)
from hitch_cli.admin.environments.steps import FetchAttempt, StepMaker, takes_date
from hitch_cli.admin.environments.stubs import SCRIPTS, LocalPackage, Manifests
from hitch_cli.admin.environments.toolchains import ToolchainNeed, choose_version, list_needs
from hitch_cli.deploy import images
from hitch_cli.deploy.stack import Stack

# A back end may name what it needs to build only once it can itself be run.
INSPECTION_ROUNDS = 3
SHOWN_STEP_CHARS = 80

_METADATA_LINE = re.compile(r"(Name|Version|Requires-Python|Requires-Dist|Provides-Extra): .+")
_LOCKED_MANIFESTS = {"Cargo.lock": "Cargo.toml", "go.sum": "go.mod"}
_LOCKED_MANIFESTS |= dict.fromkeys(("uv.lock", "poetry.lock"), "pyproject.toml")
_INSTALLER = (PYTHON[0], "-I", "/hitch/install.py")


@dataclass
class BuildRun:
    """One build that the owner has approved."""

    stack: Stack
    project: str
    prepared: PreparedBuild
    choices: BuildChoices
    manifests: Manifests
    # The harmless lines of each part's .npmrc, by its folder.
    npm_settings: Mapping[str, Sequence[str]]
    access: IndexAccess
    log: BuildLog
    # Raises unless the owner approves these Python requirements, which only running code has named.
    approve: Callable[[list[str]], None]
    # Is given what the updated lock files name.
    show_locked: Callable[[NamedPackages], None]
    toolchains: list[InstalledToolchain] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._given_up: set[ProjectPart] = set()
        self._steps = StepMaker(
            self.prepared, self.manifests, self.npm_settings, self.access, self.toolchains
        )

    def run(self) -> FinishBuildRequest:
        name, parts = self.prepared.name, self.prepared.parts
        project_image.create_toolchains_volume(self.stack)
        with open_network(self.stack, self.access, self.log) as network:
            found = project_image.make_environment(network, self.choices, self.prepared.siblings)
            locks = self._fetch(network, found)
        self.show_locked(list_packages(Manifests(locks)))
        builder = self._start_builder(found, is_fetch_over=True)
        builder.run(self._steps.script("begin"))
        for part in parts:
            if part not in self._given_up:
                self.log.say(f"Building with {part}, with no network")
                with self._give_up_if_dispensable(part):
                    builder.run(self._steps.for_part(part, "build"))
        prefixes = {posixpath.basename(each.prefix) for each in self.toolchains if each.version}
        found = found.model_copy(update={"toolchains": tuple(sorted(prefixes))})
        if has_environment := found != ProjectEnvironment():
            project_image.store_environment(self.stack, self.project, name, found)
        with project_image.prepare_services(self.stack, name, found.services, builder.id, self.log):
            self._run_setup(builder)
        # The project's code may have changed them since they were checked.
        builder.write(WORK_DIR, locks)
        return FinishBuildRequest(
            name=name,
            notes=tuple(self.log.notes),
            toolchains=tuple(self.toolchains),
            has_environment=has_environment,
            locks=tuple(locks),
            failed_parts=tuple(self._given_up),
        )

    def _fetch(self, network: FetchNetwork, found: ProjectEnvironment) -> dict[str, bytes]:
        """Fetches toolchains and packages, and returns the lock files to update in the project."""
        spec = fetcher_spec(*self.stack.running_settings(), network.loopback)
        fetcher = network.start(found.apply(spec))
        self._install_toolchains(network, fetcher)
        python = [p for p in self.prepared.parts if p.manager.language is Language.PYTHON]
        if python:
            self._fetch_python(fetcher, found, python)
        parts = self.prepared.parts
        fetcher.write(WORK_DIR, stubs.make_other_stubs(self.manifests, parts))
        for language in (Language.RUST, Language.GO, Language.JAVA, Language.NODE):
            if language is Language.NODE:
                # Only now, since uv would build an archive, and Maven load one.
                fetcher.write(WORK_DIR, stubs.select_node_files(self.manifests, parts))
            for part in (each for each in parts if each.manager.language is language):
                self.log.say(f"Fetching with {part}")
                with self._give_up_if_dispensable(part):
                    self._fetch_part(fetcher, part)
        locks = {p: fetcher.read(f"{WORK_DIR}/{p}") for p in self.manifests.named(*LOCK_FILES)}
        fetcher.remove()
        return {
            path: new for path, new in locks.items() if new and self._should_update_lock(path, new)
        }

    @contextmanager
    def _give_up_if_dispensable(self, part: ProjectPart) -> Iterator[None]:
        """Lets a build go on without a part that only serves the project, such as its website."""
        try:
            yield
        except HitchError as error:
            if error.code is not Code.BUILD_FAILED or part not in self.prepared.dispensable:
                raise
            self._given_up.add(part)
            self.log.add_note(f"{part} failed, so that folder has no dependencies.")

    def _fetch_part(self, fetcher: BuildContainer, part: ProjectPart) -> None:
        """Fetches a part. After a failure it does without the date, then the optional extras."""
        attempts = self._list_attempts(part)
        for attempt in attempts:
            self._steps.attempts[part] = attempt
            try:
                fetcher.run(self._steps.for_part(part, "fetch"))
                break
            except HitchError as error:
                if error.code is not Code.BUILD_FAILED or attempt is attempts[-1]:
                    raise
                self.log.say(f"Trying {part} again, with less asked of it")
        if attempt.as_of != (wanted := attempts[0].as_of):
            self.log.add_note(f"{part}: It has the newest packages. Those of {wanted} failed.")
        if attempt.left_out:
            self.log.add_note(f"{part}: It lacks {', '.join(attempt.left_out)}, which failed.")

    def _list_attempts(self, part: ProjectPart) -> list[FetchAttempt]:
        day = self.prepared.as_of
        dates = [day, None] if day and takes_date(part, self.manifests) else [None]
        omissions = dict.fromkeys([(), part.optional])
        return [FetchAttempt(day, left_out) for left_out in omissions for day in dates]

    def _install_toolchains(self, network: FetchNetwork, fetcher: BuildContainer) -> None:
        settings, user = self.stack.running_settings()

        @cache
        def start_installer() -> BuildContainer:
            image = images.ensure_toolchains_image(self.stack.api)
            return network.start(installer_spec(settings, user, image, network.loopback))

        def run_installer(*arguments: str) -> str:
            variables = {**self.access.variables, **FETCH_VARIABLES, "XDG_CACHE_HOME": "/tmp/cache"}
            step = BuildStep((*_INSTALLER, *arguments), variables, name="conda-forge's installer")
            return start_installer().run(step)

        @cache
        def list_available(name: Toolchain) -> list[str]:
            try:
                self.choices.require_permitted(settings.policy.sandbox, [name])
                return run_installer("list", name).split()
            except HitchError as error:  # The image's version may do.
                self.log.say(error.message)
                self.log.add_note(f"No {name} could be had from conda-forge: {error.message}")
                return []

        is_own_image = bool(self.choices.image or settings.policy.sandbox.own_image)
        for need in list_needs(self.prepared.parts, self.choices, self.prepared.as_of):
            need = self._add_manager_need(fetcher, need)
            in_image = fetcher.run(self._steps.script("version", need.name))
            lister = partial(list_available, need.name)
            version, remark = choose_version(need, in_image, lister, is_own_image)
            if remark:
                self.log.add_note(remark)
            if version:
                run_installer("install", need.name, version)
            self.toolchains.append(
                InstalledToolchain(name=need.name, version=version, folder=need.folder)
            )
        if any(each.version for each in self.toolchains):
            own = (posixpath.basename(each.prefix) for each in self.toolchains)
            run_installer("keep", *own, *project_image.list_used_toolchains(self.stack))
        if start_installer.cache_info().currsize:
            start_installer().remove()

    def _add_manager_need(self, fetcher: BuildContainer, need: ToolchainNeed) -> ToolchainNeed:
        """Adds the versions of Node on which the project's release of npm or pnpm runs."""
        for part in self.prepared.parts:
            is_asked = part.manager in (PackageManager.NPM, PackageManager.PNPM) and part.release
            if is_asked and (need.name, need.folder) == (Toolchain.NODE, part.folder):
                step = replace(self._steps.for_part(part, "engines"), part=None)
                return replace(need, required=(*need.required, fetcher.run(step)))
        return need

    def _fetch_python(
        self, fetcher: BuildContainer, found: ProjectEnvironment, parts: Sequence[ProjectPart]
    ) -> None:
        """A local package's own code says what it needs, so that is asked with no network."""
        packages = {
            folder: LocalPackage(self._read_build_needs(folder))
            for part in parts
            for folder in part.local_packages
        }
        inspector = self._start_builder(found, is_fetch_over=False) if packages else None
        fetcher.write(WORK_DIR, stubs.make_python_stubs(self.manifests, packages))
        for part in parts:
            self.log.say(f"Fetching with {part}")
            self._steps.attempts[part] = self._list_attempts(part)[0]
            with self._give_up_if_dispensable(part):
                if inspector:
                    for folder in part.local_packages:
                        self._inspect(fetcher, inspector, part, folder, packages[folder])
                fetcher.write(WORK_DIR, self._list_package_stubs(packages))
                self._fetch_part(fetcher, part)
        if inspector:
            inspector.remove()

    def _list_package_stubs(self, packages: Mapping[str, LocalPackage]) -> dict[str, bytes]:
        """Returns the stubs but for the lock files, which an earlier part may have updated."""
        made = stubs.make_python_stubs(self.manifests, packages)
        return {p: data for p, data in made.items() if posixpath.basename(p) not in LOCK_FILES}

    def _read_build_needs(self, folder: str) -> list[str]:
        pyproject = self.manifests.parse(posixpath.join(folder, "pyproject.toml"))
        stated = table(pyproject, "build-system").get("requires")
        return list(map(str, stated)) if isinstance(stated, list) else ["setuptools"]

    def _inspect(
        self,
        fetcher: BuildContainer,
        inspector: BuildContainer,
        part: ProjectPart,
        folder: str,
        package: LocalPackage,
    ) -> None:
        """Fetches a local package's build back end, and asks it for the package's needs."""
        system = table(
            self.manifests.parse(posixpath.join(folder, "pyproject.toml")), "build-system"
        )
        variables = {
            "PACKAGE": f"{WORK_DIR}/{folder}",
            "BUILD_SYSTEM": json.dumps(system, default=str),
            "INSPECTOR": (SCRIPTS / "inspect_package.py").read_text(),
        }
        for _ in range(INSPECTION_ROUNDS):
            needs = stubs.read_requirements("\n".join(package.build_needs))
            fetcher.run(self._steps.for_part(part, "backend", BUILD_NEEDS="\n".join(needs)))
            untrusted = inspector.run(self._steps.for_part(part, "inspect", **variables))
            more, package.metadata = _parse_inspection(untrusted)
            more = [each for each in more if each not in package.build_needs]
            prefix = "Requires-Dist: "
            lines = (each for each in package.metadata if each.startswith(prefix))
            self.approve([*more, *(each.removeprefix(prefix) for each in lines)])
            package.build_needs += more
            if package.metadata and more and part.manager is PackageManager.POETRY:
                continue  # No stub is built there, so nothing else would fetch them.
            if package.metadata or not more:
                return

    def _should_update_lock(self, path: str, new: bytes) -> bool:
        """Returns whether an installer's change to a lock file belongs in the project."""
        if new == (old := self.manifests.files[path]):
            return False
        before, after = list_locked(path, old), list_locked(path, new)
        manifest = _LOCKED_MANIFESTS.get(posixpath.basename(path), "package.json")
        is_edited = any(
            each.path.startswith(posixpath.dirname(path)) and each.path.endswith(manifest)
            for each in self.prepared.differences or ()
        )
        # Installers also just reformat a lock file, or put the owner's mirror into it.
        is_alike = before.packages == after.packages and list_versions(old) == list_versions(new)
        if is_alike and not is_edited:
            return False
        own = {each.host for each in self.access.proxy.routes}
        hosts = [{urlsplit(s).hostname for s in each.sources} for each in (before, after)]
        names_own = PLACEHOLDER.encode() in new or (hosts[0] and own & (hosts[1] - hosts[0]))
        if self.prepared.siblings or names_own:
            self.log.add_note(f"{path} was not updated: it would name this machine's own sources.")
            return False
        return True

    def _run_setup(self, builder: BuildContainer) -> None:
        activation = activation_script(self.prepared.parts, self.toolchains, "")
        script = f'{SERVICE_PROGRAMS}; {activation}; cd {WORK_DIR} && eval "$1"'
        for command in self.choices.setup:
            self.log.say(f"Running the set-up step: {command}")
            name = f"The set-up step `{replies.head(command, SHOWN_STEP_CHARS)}`"
            builder.run(BuildStep(("/bin/sh", "-c", script, "sh", command), name=name))
        # A connection that is left open would keep a service from stopping.
        builder.run(BuildStep(("/bin/sh", "-c", "kill -9 -1 2>/dev/null; :")))

    def _start_builder(self, found: ProjectEnvironment, is_fetch_over: bool) -> BuildContainer:
        spec = builder_spec(*self.stack.running_settings(), is_fetch_over)
        return BuildContainer(self.stack, found.apply(spec), self.log)


def _parse_inspection(untrusted: str) -> tuple[list[str], list[str]]:
    """Returns the well-formed lines of a back end's report: its own needs, and the metadata."""
    try:
        needs, metadata = ([*map(str, each)][:1000] for each in json.loads(untrusted))
    except (ValueError, TypeError, RecursionError):
        return [], []
    needs = [each for each in needs if each[:1].isalnum() and each.isprintable()]
    return needs, [
        each for each in metadata if _METADATA_LINE.fullmatch(each) and each.isprintable()
    ]
