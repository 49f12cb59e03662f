# Starts each step. A step runs in its part's folder, and gets every value as a variable or an
# argument: $RELEASE, $PREFERRED and $REQUIRED are the part's, and $TOOLS is for its programs.
set -eu

# Lines that the command line keeps for the owner.
note() { echo "hitch-note: $*"; }
fail() {
    echo "hitch-problem: $*"
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "The sandbox's image has no $1."
}
