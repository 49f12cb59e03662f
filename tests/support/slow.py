"""What a bare `scripts/test` leaves to `scripts/test --all`, to stay within CI's time."""

import re

# Mostly further kinds of something that the quicker tests cover once.
SLOW = re.compile(
    "|".join(
        (
            r"e2e/test_(package_managers|devbox|devbox_suite|clients)\.py",
            r"e2e/test_(connector_setup|engine_choice|cli_images)\.py",
            r"e2e/test_(build_output|jobs|git|dependencies|failures)\.py::.*\[copy",
            r"e2e/test_tunnels\.py::test_(a_named_tunnel|ngrok|without_a_tunnel)",
            r"e2e/test_dependency_builds\.py::test_(a_full_disk|up_offers|a_broken_manifest)",
            r"e2e/test_connection\.py::test_(two_instances|5000_sessions)",
            r"e2e/test_installation\.py::test_a_git_url",
            r"e2e/test_own_image\.py::test_a_dockerfile",
            r"e2e/test_cli\.py::test_up_changes_only",
            r"e2e/test_doctor\.py::test_the_isolation_is_proved_anew",
            r"e2e/test_no_engine\.py::test_switching",
            r"e2e/test_main_job\.py::test_every_tool_works",
            r"unit/git/test_diff\.py::test_a_5_mb_diff",
        )
    )
)
