# Gives the version of the toolchain $1 that the image has, if it has one.
case $1 in
python) set -- python3 --version ;;
node) command -v npm >/dev/null && set -- node --version || set -- false ;;
rust) set -- cargo --version ;;
go) set -- go version ;;
java) set -- javac -version ;;
maven) set -- mvn --version ;;
gradle) set -- gradle --version ;;
esac
command -v "$1" >/dev/null || exit 0
result "$("$@" 2>&1 | grep -Eo '[0-9]+(\.[0-9]+)+' | head -n 1)"
