# Before the first part.
umask 077
printf %s "$NETRC" >"$HOME/.netrc"
printf %s "$NPMRC" >"$HOME/.npmrc"
umask 022
: >/tmp/hitch-began
# A file made within the same tick of the clock would not count as newer.
sleep 0.05 2>/dev/null || sleep 1
mkdir "$TOOLS"
echo '*' >"$TOOLS/.gitignore"
