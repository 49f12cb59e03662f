need cargo
has=$(rustc --version | cut -d' ' -f2)
instead="Name an image that has it, as sandbox.image in your policy."
oldest=$(printf '%s\n' "$REQUIRED" "$has" | sort -t. -k1,1n -k2,2n -k3,3n | head -n 1)
[ "$oldest" = "$REQUIRED" ] || fail "It needs Rust $REQUIRED, and the image has $has. $instead"
case $has. in
"$PREFERRED".*) ;;
*) [ "${PREFERRED:-stable}" = stable ] || note "It prefers Rust $PREFERRED, not $has. $instead" ;;
esac

# Offline, Cargo finds a crate again only by the address from which it came.
mkdir -p "$CARGO_HOME"
printf %s "$CARGO_SOURCES" >"$CARGO_HOME/config.toml"
cargo fetch
