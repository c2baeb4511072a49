"""Public matrices beside the checkout. Tests that need them are skipped without them."""

import json
from pathlib import Path

MATRICES = Path(__file__).resolve().parents[2] / "shared" / "matrices"


def manifest(folder):
    """The entries of `real` or `edge-cases`, each with its `path`."""
    listing = MATRICES / folder / "manifest.json"
    if not listing.exists():
        return []
    return [entry | {"path": listing.with_name(entry["file"])} for entry in json.loads(listing.read_text())]
