if [ "$PHASE" = build ]; then
    take Cargo.lock
    exit
fi
# Offline, Cargo finds a crate again only by the address from which it came.
mkdir -p "$CARGO_HOME"
printf %s "$CARGO_SOURCES" >"$CARGO_HOME/config.toml"
[ -n "$IS_VENDORED" ] || cargo fetch
