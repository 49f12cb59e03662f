# $1 is npm, pnpm or yarn. The phase `engines` comes first, and asks which Node its release needs.
PATH=$TOOLS/bin:$PATH
printf '%s\n' "$NPMRC" >"$HOME/.npmrc"
# Modern Yarn refuses a variable that it does not know, so its settings are in a file.
printf %s "$YARNRC" >"$HOME/.yarnrc.yml"
export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
export npm_config_cache=/tmp/npm npm_config_fetch_retries=1
PNPM='--store-dir /tmp/pnpm --config.cache-dir=/tmp/cache/pnpm --config.confirm-modules-purge=false'
PNPM="$PNPM --config.manage-package-manager-versions=false"

# The installed packages that have an install script, and the local ones.
LIST_SCRIPTED='Object.entries(require("./node_modules/.package-lock.json").packages)
    .filter(([path, each]) => path.includes("node_modules/") && (each.hasInstallScript || each.link))
    .map(([path, each]) => each.name || path.split("node_modules/").pop()).join("\n")'

if [ "$PHASE" = engines ]; then
    result "$(npm view "$1@$RELEASE" engines.node 2>/dev/null | tail -n 1)"
    exit
fi
need node
need npm

install_manager() { (cd / && npm install --global --prefix "$TOOLS" --loglevel error "$@"); }

# Yarn does not publish each of its releases as a package.
install_modern_yarn() {
    install_manager "@yarnpkg/cli-dist@$RELEASE" && return
    install_manager "@yarnpkg/cli-dist@~$RELEASE" || install_manager "@yarnpkg/cli-dist@^$RELEASE"
    note "Yarn $RELEASE could not be installed, so a later release is used."
}

modern_yarn() {
    YARN_GLOBAL_FOLDER=/tmp/yarn YARN_ENABLE_GLOBAL_CACHE=1 YARN_ENABLE_IMMUTABLE_INSTALLS=0 \
        YARN_ENABLE_STRICT_SETTINGS=0 yarn "$@"
}

# No script runs here. A lock that lags behind its manifest is brought up to date.
fetch() {
    [ -z "$RELEASE" ] || case $1@$RELEASE in
    yarn@[01].*) install_manager "yarn@$RELEASE" ;;
    yarn@*) install_modern_yarn ;;
    *) install_manager "$1@$RELEASE" ;;
    esac
    hash -r
    # Some releases run `prepare` in spite of the option, and a project's archive may have one.
    [ -z "$HAS_ARCHIVES" ] || export npm_config_script_shell=/bin/true
    case $1@$RELEASE in
    # A copy of a local package would be a copy of its stub.
    npm@*)
        set -- install --ignore-scripts --install-links=false ${AS_OF:+"--before=$AS_OF"}
        rm -f /tmp/npm/_logs/*eresolve*
        npm "$@" && return
        ls /tmp/npm/_logs/*eresolve* >/dev/null 2>&1 || exit 1
        npm "$@" --legacy-peer-deps
        note "Its peer dependencies conflict, so it was installed with --legacy-peer-deps."
        ;;
    pnpm@*)
        set -- $PNPM --ignore-scripts --ignore-pnpmfile
        # A lock file that the project's hooks have shaped cannot be updated without them.
        if [ -z "$HAS_PNPMFILE" ] || [ ! -f pnpm-lock.yaml ]; then
            pnpm install "$@" --lockfile-only --no-frozen-lockfile --config.lockfile=true
        fi
        pnpm fetch "$@" --config.lockfile=true --config.virtual-store-dir=/tmp/pnpm-fetched
        ;;
    yarn@[01].*) yarn install --non-interactive --ignore-scripts --cache-folder /tmp/yarn ;;
    yarn@*) YARN_NODE_LINKER=pnp YARN_ENABLE_SCRIPTS=0 modern_yarn install --mode=skip-build ;;
    esac
}

install_offline() {
    case $manager@$RELEASE in
    pnpm@*) pnpm install $PNPM --offline --no-frozen-lockfile --package-import-method copy "$@" ;;
    yarn@[01].*) yarn install --non-interactive --offline --cache-folder /tmp/yarn "$@" ;;
    yarn@*) YARN_ENABLE_NETWORK=0 modern_yarn install ${1:+--mode=skip-build} ;;
    esac
}

# A dependency's script may only be trying to download something.
run_scripts() {
    [ "$(npm config get ignore-scripts --workspaces=false)" != true ] || return 0
    if [ -f node_modules/.package-lock.json ]; then
        for name in $(node -p "$LIST_SCRIPTED" | sort -u); do
            npm rebuild -- "$name" ||
                note "The install script of $name failed. It may need a Debian package, or a network."
        done
    fi
    for script in preinstall install postinstall; do
        npm run --if-present --ignore-scripts "$script"
    done
    # This one installs git hooks, or compiles source that takes the dependencies to mend.
    npm run --if-present --ignore-scripts prepare ||
        note "Its prepare script failed, so whatever that builds is missing."
}

build() {
    # The owner sees what install scripts say. node-gyp would download Node's headers.
    export npm_config_foreground_scripts=true npm_config_offline=true HUSKY=0 JOBS=4
    export npm_config_nodedir="$(node -p 'path.resolve(process.execPath, "../..")')"
    export PUPPETEER_SKIP_DOWNLOAD=1 CYPRESS_INSTALL_BINARY=0 PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD=1
    take package-lock.json npm-shrinkwrap.json pnpm-lock.yaml yarn.lock
    if [ "$manager" = npm ]; then
        (cd "$FETCHED" && find . -path './.hitch-env/[0-9]*' -prune -o \
            -name node_modules -prune -print) | while read -r folder; do take "$folder"; done
        # The programs of a workspace's members were not there to be linked.
        npm rebuild --ignore-scripts >/dev/null
        run_scripts
    elif ! install_offline; then
        install_offline --ignore-scripts
        note "An install script failed, so its dependencies were installed without theirs."
        run_scripts
    fi
}

manager=$1
"$PHASE" "$1"
