# Before the build of the first part: takes the fetched programs, but not the stubs of siblings.
mkdir -p "$TOOLS"
for entry in "$FETCHED/${TOOLS##*/}"/*; do
    [ ! -e "$entry" ] || [ "${entry##*/}" = siblings ] || cp -a "$entry" "$TOOLS"
done
echo '*' >"$TOOLS/.gitignore"
# MariaDB's client would look for a socket, insist on TLS, and log in as the sandbox's user.
printf '[client]\nprotocol=tcp\nuser=root\nloose-skip-ssl\n' >"$TOOLS/my.cnf"
