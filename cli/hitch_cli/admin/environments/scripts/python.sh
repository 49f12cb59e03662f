# $1 is uv, poetry or pip. The rest are requirements files. $SELECTION is options for extras and
# groups, and $EXTRAS those extras with commas; both hold only plain names.
manager=$1
shift
PATH=$TOOLS/bin:$PATH
export UV_LINK_MODE=copy UV_PYTHON_PREFERENCE=system UV_PYTHON_INSTALL_BIN=0
image_python=$(command -v python3 || :)

if ! command -v uv >/dev/null; then
    PIP_ROOT_USER_ACTION=ignore "$image_python" -m pip install --quiet --target "$TOOLS" "$UV_PIN" ||
        fail "The sandbox's image has no uv, and no pip that could install it."
fi

# Without the project's own settings, which a tool's environment must not obey.
alone() { (cd / && "$@"); }

venv=$PWD/.venv
rm -rf "$venv"
if [ -z "$PREFERRED" ] || ! alone uv venv --python "$PREFERRED" "$venv"; then
    has=$("$image_python" --version 2>/dev/null || echo "no Python")
    alone uv venv --python "${REQUIRED:-3}" "$venv" ||
        fail "It needs Python $REQUIRED. The image has $has, and uv could not fetch another."
    [ -z "$PREFERRED" ] || note "It prefers Python $PREFERRED, which uv could not fetch." \
        "$("$venv/bin/python" --version) is used instead."
fi
export VIRTUAL_ENV="$venv" UV_PYTHON="$venv/bin/python" PATH="$venv/bin:$PATH"
site=$(python -Ic 'import sysconfig; print(sysconfig.get_path("purelib"))')

with_uv() {
    uv sync --all-packages $SELECTION
}

with_poetry() {
    UV_TOOL_DIR=$TOOLS/tools UV_TOOL_BIN_DIR=$TOOLS/bin alone env -u UV_PYTHON \
        uv tool install --quiet --compile-bytecode "$POETRY_PIN"
    export POETRY_NO_INTERACTION=1 POETRY_KEYRING_ENABLED=false
    poetry check --lock >/dev/null 2>&1 || poetry lock
    poetry install --no-root $SELECTION
    poetry install --only-root || note "Its own package could not be installed."
}

with_pip() {
    # The package itself comes last: these may pin a release of it, for a tool that uses it.
    for file in "$@"; do uv pip install -r "./$file"; done
    if [ -z "$IS_PACKAGE" ]; then
        [ -z "$SELECTION" ] || uv pip install $SELECTION
    elif ! uv pip install --editable ".${EXTRAS:+[$EXTRAS]}" $SELECTION; then
        # An application's pyproject.toml often lists what it needs, and describes no package.
        if [ -f setup.py ] || grep -q build-system pyproject.toml; then exit 1; fi
        uv pip install -r pyproject.toml ${EXTRAS:+--extra "$EXTRAS"} $SELECTION
    fi
}

"with_$manager" "$@"

# Last on the path, so that they hide nothing: source that was not installed as a package, and
# what is baked into the image, if that is for the same Python.
[ ! -d src ] || printf '%s\n' "$PWD/src" >"$site/zz-hitch.pth"
printf '%s\n' "$PWD" >>"$site/zz-hitch.pth"
tag='import sys; print(sys.implementation.cache_tag)'
if [ "$("$image_python" -Ic "$tag" 2>/dev/null)" = "$(python -Ic "$tag")" ]; then
    "$image_python" -Ic 'import site
for folder in site.getsitepackages(): print(f"import site; site.addsitedir({folder!a})")' \
        >>"$site/zz-hitch.pth"
fi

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
