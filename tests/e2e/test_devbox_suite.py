"""The tests that need only a served workspace, again, on one stack that Compose alone started."""

from importlib import import_module

import pytest

from support.devbox import Devbox
from support.projects import Served

MODULES = ("test_main_job", "conformance.test_isolation", "conformance.test_landing")
MODULES += ("test_jobs", "test_jobs_calls", "conformance.test_files", "test_git_commit")
MODULES += ("test_build_output", "test_listeners")
# Each of these is about the host's `hitch`, which such a server does not have.
NOT_HERE = {
    "test_every_tool_works_in_oddly_named_workspaces_and_none_is_crossed": "a second `up`",
    "test_a_subfolder_of_a_linked_worktree": "`up` finds git's folders outside the workspace",
    "test_hitch_run_streams_and_ctrl_c_stops_the_job": "`hitch run`",
    "test_git_loses_none_of_the_owners_work": "`hitch approve --yes`",
    "test_the_owner_exports_output_and_takes_it_back": "`hitch env export`",
    "test_the_owner_lists_changes_and_undoes_one_after_another": "the text of `hitch changes`",
    "test_owner_routes_need_the_owners_token_and_the_owners_port": "the published owner's port",
    "test_the_owners_listener_serves_loopback_only_on_any_port": "the published owner's port",
    "test_a_body_that_is_too_large_or_too_deep_is_refused": "the published owner's port",
    "test_the_services_have_only_what_they_need": "the published owner's port",
}
globals().update(
    (f"{module.rpartition('.')[2]}_{name.removeprefix('test_')}", function)
    for module in MODULES
    for name, function in vars(import_module(f"e2e.{module}")).items()
    if name.startswith("test_") and name not in NOT_HERE
)
project = import_module("e2e.test_git_commit").project


@pytest.fixture(scope="module")
def served(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devbox")
    devbox = Devbox(folder / "hitch", engine, folder / "checkout")
    try:
        # The short queue that the tests of jobs expect.
        yield Served(devbox, folder / "workspace", "sandbox: {running: 2, queued: 1, waiting: 2}")
    finally:
        devbox.purge()
