"""Running one command in one disposable container, as the bridge sees it."""
