# Otherwise the cache's folders are read-only, even for removing them.
export GOFLAGS=-modcacherw GOPATH=/tmp/go
if [ "$PHASE" = build ]; then
    take go.sum
    mkdir -p "$CACHES"
    echo '*' >"$CACHES/.gitignore"
elif [ -n "$IS_VENDORED" ]; then
    go version
else
    # Only for modules that are named does it write their sums.
    go mod download
    modules=$(go list -m -f '{{if not (or .Main .Indirect .Replace)}}{{.Path}}{{end}}' all) || :
    [ -z "${modules:-}" ] || go mod download $modules
fi
