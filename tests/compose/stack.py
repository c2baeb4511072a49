"""The project's Compose file, run under a project name of its own."""

import json
import os
import secrets
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PEERS = int(os.environ.get("PEERMV_TEST_PEERS", "4"))
# As root, `id -u` would hide every problem with permissions.
USER = (os.getuid(), os.getgid()) if os.name == "posix" and os.getuid() else (4321, 4321)


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert not (check and done.returncode), f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def docker(*arguments):
    return run("docker", *arguments).stdout.strip()


def wait_until(condition, what, timeout_s=120.0):
    deadline_s = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, f"Waited {timeout_s:g} s for {what}."
        time.sleep(0.2)
    return found


class Stack:
    """Leaving the `with` block removes its containers, network and volume."""

    def __init__(self, **variables):
        self.name = f"peermv-test-{secrets.token_hex(4)}"
        inherited = {name: text for name, text in os.environ.items() if not name.startswith("PEERMV_")}
        own = {"COMPOSE_FILE": str(ROOT / "docker-compose.yml"), "COMPOSE_PROJECT_NAME": self.name}
        self.environment = inherited | own | variables

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.compose("--profile", "publish", "--profile", "client", "down", "--volumes", "--timeout", 1)

    def compose(self, *arguments, **options):
        return run("docker", "compose", *arguments, env=self.environment, **options)

    def start(self):
        """Start the peers, and return what the demo printed."""
        self.compose("up", "--detach", "--scale", f"peer={PEERS}")
        (coordinator,) = self.containers("coordinator", "--all")
        assert docker("wait", coordinator) == "0", self.logs()
        return docker("logs", coordinator)

    def logs(self):
        return self.compose("logs", "--no-color").stdout

    def containers(self, service, *options):
        labels = f"project={self.name}", f"service={service}"
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        return sorted(docker("ps", "--quiet", *filters, *options).split())

    def client(self, *arguments, folder=None):
        """What a `peermv` command prints, run on the peers as the owner of `folder`."""
        mount = ["--user", "{}:{}".format(*USER), "-v", f"{folder}:/work"] if folder else []
        command = "peermv", *arguments, "--join", "peer:7700", "--json"
        return json.loads(self.compose("run", "--rm", *mount, "client", *command).stdout)

    def token(self):
        return docker("exec", self.containers("peer")[0], "peermv", "token")

    def memory_bytes(self):
        """What the peers' containers are charged, file cache included."""
        counters = "/sys/fs/cgroup/memory.current", "/sys/fs/cgroup/memory/memory.usage_in_bytes"
        read = "cat {} 2>/dev/null || cat {}".format(*counters)
        return sum(int(docker("exec", peer, "sh", "-c", read)) for peer in self.containers("peer"))
