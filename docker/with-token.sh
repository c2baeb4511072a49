# Runs a command once the shared volume holds a token. Of containers that start at once, one makes it.
set -eu

token=$XDG_CONFIG_HOME/peermv/token
[ -e "$token" ] || peermv token >/dev/null
# A client runs as the user who owns the mounted files, and reads the token through the group.
[ ! -O "$token" ] || chmod g+r "$token"
exec "$@"
