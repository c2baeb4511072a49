"""What real keepers have on their disks."""

import json
from contextlib import suppress


def manifest_in(store, job):
    """None while the store has none."""
    for path in store.glob(f"*/{job}/job.json"):
        with suppress(FileNotFoundError):
            return json.loads(path.read_text())["contents"]["job"]
    return None


def has_checkpoint(store, job):
    return bool((manifest_in(store, job) or {}).get("checkpoint"))
