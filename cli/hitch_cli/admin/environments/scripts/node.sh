# $1 is npm, pnpm or yarn.
PATH=$TOOLS/bin:$PATH
need node
need npm
export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
export npm_config_cache=/tmp/npm HUSKY=0
# The owner sees what install scripts say.
export npm_config_foreground_scripts=true

fetch() { (cd / && npm install --global --prefix "$TOOLS" --loglevel error "$@"); }

# npm judges the range. It holds no quote, so it stays one string.
node_is() {
    trial=$(mktemp -d)
    printf '{"name": "trial", "engines": {"node": "%s"}}' "$1" >"$trial/package.json"
    (cd "$trial" && npm install --dry-run --offline --engine-strict >/dev/null 2>&1)
}

# The image's npm may work only with the image's Node, so another comes with this one.
fetch_node() {
    fetch --ignore-scripts "node-linux-$(node -p process.arch)@$1" || return
    mv "$TOOLS/bin/node" "$TOOLS/node"
    npm=$NPM_PIN
    "$TOOLS/node" -e 'process.exit(+(parseInt(process.versions.node) < 18))' || npm=$OLD_NPM_PIN
    fetch "$npm" || return
    mv "$TOOLS/node" "$TOOLS/bin/node"
    hash -r
}

if [ -z "$PREFERRED" ] || ! { node_is "$PREFERRED" || fetch_node "$PREFERRED"; }; then
    [ -z "$REQUIRED" ] || node_is "$REQUIRED" || fetch_node "$REQUIRED" ||
        fail "It needs Node $REQUIRED. The image has $(node -v), and npm could not fetch another."
    [ -z "$PREFERRED" ] ||
        note "It prefers Node $PREFERRED, which npm could not fetch. $(node -v) is used instead."
fi

# A lock that lags behind its manifest is followed as far as it goes: a command cannot update it.
rm -rf node_modules
case $1@$RELEASE in
npm@*)
    [ -z "$RELEASE" ] || { fetch "npm@$RELEASE" && hash -r; }
    npm install
    ;;
pnpm@*)
    fetch "pnpm@$RELEASE"
    pnpm install --no-frozen-lockfile --store-dir /tmp/pnpm --package-import-method copy
    ;;
yarn@[01].*)
    fetch "yarn@$RELEASE"
    yarn install --non-interactive --cache-folder /tmp/yarn
    ;;
yarn@*)
    fetch "@yarnpkg/cli-dist@$RELEASE"
    # It reads no .npmrc, and refuses a variable that it does not know.
    printf %s "$YARNRC" >"$HOME/.yarnrc.yml"
    YARN_GLOBAL_FOLDER=/tmp/yarn YARN_ENABLE_GLOBAL_CACHE=1 YARN_ENABLE_IMMUTABLE_INSTALLS=0 \
        yarn install
    ;;
esac
