# Starts each step. A step runs in its part's folder, and gets every value as a variable or an
# argument. $PHASE is `fetch`, on the stubs, or `build`, on the source. $RELEASE is the package
# manager's version, $TOOLS the part's folder for programs, and $FETCHED its folder of stubs.
# $AS_OF, unless it is empty, is the time after which no release is taken.
set -eu

# Lines that the command line keeps.
result() { echo "hitch-result: $*"; }
note() { echo "hitch-note: $*"; }
fail() {
    echo "hitch-problem: $*"
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "The sandbox's image has no $1."
}

# Copies files or folders that the fetch has made or updated, such as a lock file.
take() {
    for name in "$@"; do
        [ ! -e "$FETCHED/$name" ] || { rm -rf "./$name" && cp -a "$FETCHED/$name" "./$name"; }
    done
}
