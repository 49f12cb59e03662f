# After the last part: no file or link that the build made may hold a login.
kill -9 -1 2>/dev/null || :
[ -n "$SECRETS" ] || exit 0
printf '%s\n' "$SECRETS" >"$HOME/secrets"
# One that cannot be read stops the build too.
find . -type f -cnewer /tmp/hitch-began -exec sh -c \
    'grep -lFf "$HOME/secrets" -- "$@" || [ $? = 1 ]' grep {} + >"$HOME/found"
find . -cnewer /tmp/hitch-began -print -type l -exec readlink {} + >/tmp/hitch-names
grep -Ff "$HOME/secrets" /tmp/hitch-names >>"$HOME/found" || [ $? = 1 ]
if read -r file <"$HOME/found"; then
    fail "An installer left a login for your index or proxy in ${file#./}."
fi
