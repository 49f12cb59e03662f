need go
# Otherwise the cache's folders are read-only, even for removing them.
export GOFLAGS=-modcacherw GOPATH=/tmp/go
if [ -f vendor/modules.txt ]; then go version; else go mod download; fi
mkdir -p "$CACHES"
echo '*' >"$CACHES/.gitignore"
