"""Mt-KaHyPar in a process of its own.

It holds the interpreter's lock until it has finished, which would silence a peer and block Ctrl-C, and it
ends its process on an internal error. `mtkahypar_child` is the other end.
"""

import io
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from peermv.arrays import Array, Csr
from peermv.errors import JobError
from peermv.machine import usable_cores

CHILD = Path(__file__).with_name("mtkahypar_child.py")


def partition_nets(nets: Csr, net_weights: Array, weights: Array, caps: Array) -> Array:
    """The block of each vertex. Each row of `nets` lists a net's vertices, and `caps` bound block weights."""
    request = io.BytesIO()
    np.savez(
        request, starts=nets.indptr, pins=nets.indices, net_weights=net_weights, weights=weights, caps=caps
    )
    command = [sys.executable, "-P", str(CHILD), str(request.tell()), str(usable_cores())]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log) as child,
    ):
        assert child.stdin is not None and child.stdout is not None
        # Standard input stays open while we wait: the child takes its closing as the order to stop.
        with suppress(OSError), child.stdin:
            child.stdin.write(request.getbuffer())
            child.stdin.flush()
            blocks = np.frombuffer(child.stdout.read(4 * len(weights)), dtype=np.int32)
            if len(blocks) == len(weights):
                return blocks
        status = child.wait()
        log.seek(0)
        last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    raise JobError(
        f"The hypergraph partitioner stopped ({last_words or f'status {status}, perhaps out of memory'}). "
        "Use fewer fragments, or the method rcm."
    )
