# $1 is uv, poetry or pip. The rest are requirements files. $SELECTION is options for extras and
# groups, and $EXTRAS those extras with commas; both hold only plain names.
#
# Two more phases come first, for each local package. `backend` fetches what builds it, and
# `inspect` runs that on the source, with no network, to learn what the package needs.
manager=$1
shift
PATH=$TOOLS/bin:$PATH
export UV_PYTHON_DOWNLOADS=never UV_PYTHON_PREFERENCE=only-system
python=$(command -v python3) || fail "The sandbox's image has no python3."

if [ "$PHASE" = inspect ]; then
    cd "$PACKAGE"
    exec "$python" -I -c "$INSPECTOR" "$DOWNLOADS/backend"
fi

if ! command -v uv >/dev/null; then
    PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --target "$TOOLS" "$UV_PIN" ||
        fail "The sandbox's image has no uv, and no pip that could install it."
fi

# Before 2023, not every build back end could make an editable install, so these are of that year.
uv() {
    case $1:${2:-}:$AS_OF in
    pip:install:201* | pip:install:202[012]*)
        for back_end in flit-core poetry-core setuptools; do
            set -- "$@" --exclude-newer-package "$back_end=2023-01-01"
        done
        ;;
    esac
    command uv "$@"
}

if [ "$PHASE" = backend ]; then
    rm -rf /tmp/backend
    printf '%s\n' "$BUILD_NEEDS" >/tmp/build-needs.txt
    set -- --quiet --python "$python" --target /tmp/backend -r /tmp/build-needs.txt
    # The release that will build the package, since an older one may ask for more. If the package
    # has to be built, the fetch fails on this too.
    { [ -n "$AS_OF" ] && uv pip install --exclude-newer "$AS_OF" "$@"; } || uv pip install "$@" || :
    exit
fi

# Without the project's own settings, which a tool's environment must not obey.
alone() { (cd / && "$@"); }

if [ "$PHASE" = fetch ] && [ "$manager" != poetry ]; then
    # uv clones a git dependency from its own cache, by a path. A manifest can only name a URL.
    export GIT_ALLOW_PROTOCOL="$GIT_ALLOW_PROTOCOL:file" GIT_CONFIG_COUNT=1
    export GIT_CONFIG_KEY_0=url.local://.insteadOf GIT_CONFIG_VALUE_0=file:
fi
[ -z "$AS_OF" ] || export UV_EXCLUDE_NEWER="$AS_OF"
venv=$PWD/.venv
if [ "$PHASE" = build ]; then
    export UV_OFFLINE=1 UV_FROZEN=1 UV_LINK_MODE=copy GIT_CONFIG_GLOBAL=/tmp/git/config
    take uv.lock poetry.lock
elif [ "$manager" != poetry ]; then
    # This one only serves to fill the cache, so it is beside that, and its files are links.
    venv=/tmp/venv
fi
rm -rf "$venv"
alone uv venv --quiet --python "$python" "$venv"
export VIRTUAL_ENV="$venv" UV_PROJECT_ENVIRONMENT="$venv" UV_PYTHON="$venv/bin/python"
PATH=$venv/bin:$PATH
site=$(python -Ic 'import sysconfig; print(sysconfig.get_path("purelib"))')
[ "$PHASE" = build ] && quiet= || quiet=--quiet

# What only the project's test runners list. If one cannot be had, the others still can.
install_test_requirements() {
    [ -n "$TEST_REQUIREMENTS" ] || return 0
    printf '%s\n' "$TEST_REQUIREMENTS" >/tmp/test-requirements.txt
    uv pip install $quiet -r /tmp/test-requirements.txt && return
    while read -r line; do
        printf '%s\n' "$line" | uv pip install --quiet -r - ||
            note "$line, which the project lists for its tests, could not be installed."
    done </tmp/test-requirements.txt
}

with_uv() {
    uv sync $quiet --all-packages $SELECTION
    install_test_requirements
}

# Poetry cannot install from its cache alone, so its environment is the fetch's.
with_poetry() {
    export POETRY_NO_INTERACTION=1 POETRY_KEYRING_ENABLED=false
    if [ "$PHASE" = build ]; then
        take .venv
        printf %s "$LOCAL_PACKAGES" | while read -r folder; do
            uv pip install --no-deps --editable "$folder"
        done
        poetry install --only-root || note "Its own package could not be installed."
        return
    fi
    UV_TOOL_DIR=$TOOLS/tools UV_TOOL_BIN_DIR=$TOOLS/bin UV_LINK_MODE=copy UV_PYTHON=$python alone \
        uv tool install --quiet --compile-bytecode "$POETRY_PIN"
    poetry check --lock >/dev/null 2>&1 || poetry lock
    poetry install --no-root --no-directory $SELECTION
}

with_pip() {
    install_test_requirements
    # The package itself comes last: these may pin a release of it, for a tool that uses it.
    for file in "$@"; do uv pip install $quiet -r "./$file"; done
    if [ -z "$IS_PACKAGE" ]; then
        [ -z "$SELECTION" ] || uv pip install $quiet $SELECTION
    elif ! install_own_package; then
        if grep -q "name resolution\|Network is unreachable" /tmp/own-package.log; then
            note "Its build back end wants a network, so its source is used without being built."
        # An application's pyproject.toml often lists what it needs, and describes no package.
        elif [ -f setup.py ] || grep -q build-system pyproject.toml; then
            exit 1
        fi
        install_listed
    elif [ "$PHASE" = fetch ] && ! grep -qs Requires-Dist hitch_stub.txt; then
        # Its back end named no dependency, perhaps since it failed. The build then needs these.
        install_listed 2>/dev/null || :
    fi
}

install_listed() {
    uv pip install $quiet -r pyproject.toml ${EXTRAS:+--extra "$EXTRAS"} $SELECTION
}

install_own_package() {
    status=0
    uv pip install $quiet --editable ".${EXTRAS:+[$EXTRAS]}" $SELECTION \
        >/tmp/own-package.log 2>&1 || status=$?
    cat /tmp/own-package.log
    return $status
}

# With no lock file, uv asks a git dependency's server again in the build. A clone answers for it.
clone_git_dependencies() {
    uv pip freeze --quiet | sed -n 's/^[^ ]* @ git+\(http.*\)@[0-9a-f]\{40\}.*/\1/p' | sort -u |
        while read -r url; do
            mkdir -p /tmp/git && clone=$(mktemp -d -p /tmp/git)
            git clone --quiet --bare -- "$url" "$clone"
            git config --file /tmp/git/config "url.$clone.insteadOf" "$url"
        done
}

"with_$manager" "$@"

if [ "$PHASE" = fetch ]; then
    [ "$manager" != pip ] || clone_git_dependencies
    # In case the project lacks it, and the image's is for another Python.
    alone uv pip install --quiet --target /tmp/pytest pytest || :
    exit
fi

# Last on the path, so that they hide nothing: source that was not installed as a package, and
# the packages that come with this Python.
[ ! -d src ] || printf '%s\n' "$PWD/src" >"$site/zz-hitch.pth"
printf '%s\n' "$PWD" >>"$site/zz-hitch.pth"
"$python" -Ic 'import site
for folder in site.getsitepackages(): print(f"import site; site.addsitedir({folder!a})")' \
    >>"$site/zz-hitch.pth"

# A subprocess buffers as it would on the host, unless it writes to the command's own output.
cat >"$site/hitch-output.pth" <<'END'
import os; os.environ.get("PYTHONUNBUFFERED") == "hitch" and os.environ.pop("PYTHONUNBUFFERED")
import os, sys; os.path.realpath("/dev/stdout") == "/hitch/io/stdout" and sys.stdout.reconfigure(line_buffering=True)
END

if [ ! -e "$venv/bin/pip" ] && python -Ic 'import pip' 2>/dev/null; then
    printf '#!/bin/sh\nexec "${0%%/*}/python" -m pip "$@"\n' >"$venv/bin/pip"
    chmod +x "$venv/bin/pip"
fi

# The image's own `pytest` would start the image's Python, which has none of this.
if [ ! -e "$venv/bin/pytest" ]; then
    if python -Ic 'import pytest' 2>/dev/null; then
        printf '#!/bin/sh\nexec "${0%%/*}/python" -m pytest "$@"\n' >"$venv/bin/pytest"
        chmod +x "$venv/bin/pytest"
    else
        alone uv pip install pytest || note "pytest could not be installed."
    fi
fi

# A command cannot keep bytecode in the layer, and would compile every import anew. Only now: that
# of a release which was replaced within the same second can pass for current.
python -Im compileall -qq -f -j0 "$site" >/dev/null 2>&1 || :
