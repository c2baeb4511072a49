# Solves a sample problem on every peer, then says how to submit a file.
set -eu

peermv demo --join peer:7700 --timeout 3min

cat <<'TEXT'

The peers stay up until you stop them. To solve a file of your own from this folder, in another terminal:

  docker compose run --rm --user "$(id -u):$(id -g)" -v "$PWD:/work" client peermv solve my.mtx --join peer:7700 --out x.npy

To watch them:  docker compose run --rm client peermv status --join peer:7700 --watch
To stop them:   docker compose down
TEXT
