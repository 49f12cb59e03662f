"""Plans, results and bundles of context, as files in a project's .ai-bridge/. Nothing here runs."""
