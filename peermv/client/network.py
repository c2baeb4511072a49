"""A network as a program holds it."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from peermv.checks import AUTO, is_auto, whole_number
from peermv.choices import EXCHANGES, FORMATS
from peermv.client.bridge import Bridge, Call
from peermv.client.collection import find_detached
from peermv.client.detached import DetachedJob
from peermv.client.input_files import roles_by_digest
from peermv.client.matrix import DistributedMatrix
from peermv.client.submission import Order, submit_detached
from peermv.coordinator.options import (
    NONE,
    JobOptions,
    Setting,
    checked_checkpoint_interval,
    checked_patience,
)
from peermv.drivers.kinds import KINDS
from peermv.errors import InputError, require_choice
from peermv.matrices import source_of
from peermv.matrices.dask_rows import DaskPeers
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Method
from peermv.peer.job_control import job_report, list_jobs
from peermv.peer.node import Node
from peermv.preconditioners import PRECONDITIONERS

_OF_DISTRIBUTE = (
    "method",
    "format",
    "products",
    "fragments",
    "exchange",
    "seed",
    "patience",
    "checkpoint_interval",
)


@dataclass(frozen=True)
class Peer:
    """Another member of a network."""

    id: str
    address: str | None  # None if it can only dial out
    hostname: str
    pid: int
    works: bool


class Network:
    """A program's place among peers. `peermv.local`, `join`, `listen`, `simulate` and `on_dask` give one."""

    def __init__(self, bridge: Bridge, node: Node, setting: Setting, cleanup: ExitStack) -> None:
        self._bridge = bridge
        self._first_node = node
        self._setting = setting
        self._cleanup = cleanup
        self._dask_peers: DaskPeers | None = None  # set by `on_dask`
        self._finalizer = weakref.finalize(self, _shut_down, cleanup, os.getpid())

    @property
    def _node(self) -> Node:
        return self._first_node

    @property
    def address(self) -> str | None:
        """Where others can join through this program."""
        return self._node.member.address

    @property
    def peers(self) -> list[Peer]:
        """The other members."""

        async def members() -> list[Peer]:
            others, host_of = self._node.membership.others(), self._setting.host_of
            others = sorted(others, key=lambda member: host_of(member.id)) if host_of else others
            return [Peer(one.id, one.address, one.hostname, one.pid, one.works) for one in others]

        return self._bridge.run(members)

    def jobs(self) -> list[dict[str, Any]]:
        """All users' jobs and the last ones that ended, as `peermv jobs --json` lists them.

        >>> [job["owner"] for job in net.jobs() if job["state"] == "waiting"]
        """
        records = self._bridge.run(lambda: list_jobs(self._node, self._node.membership.others()))
        return [job_report(record) for record in records]

    def distribute(
        self,
        A: Any,
        method: Method = "auto",
        format: str = "auto",
        products: int = 1000,
        *,
        fragments: int | str | None = None,
        exchange: str = "direct",
        seed: int = 0,
        solving: bool = True,
        preconditioner: str = "auto",
        patience: float | str = "auto",
        checkpoint_interval: float | str | None = "auto",
        trace: bool = False,
        progress: Callable[[str, float], object] | None = None,
    ) -> DistributedMatrix:
        """Cut `A` into fragments and send them to the peers. Later changes to `A` don't reach them.

        Args:
            A: Any SciPy sparse matrix or 2-D array. A file's name, a generator such as "poisson3d:400", or
                `peermv.Rows` may be larger than this machine's memory.
            method: How to cut it: a name, an array or file of owners, or a function `f(A, k, seed)`.
            format: How peers store a fragment.
            products: How many you expect. "auto" weighs set-up against them.
            fragments: A count, "auto", or by default one a peer.
            exchange: "direct", or one of the baselines "star" and "broadcast".
            seed: Of the method, and of the solvers' random starts.
            solving: Whether the products may be a linear solver's.
            preconditioner: The one that solves will name. A better cut saves iterations only under some.
            patience: How long a peer may be silent before its work moves: seconds, or a time such as "5s".
            checkpoint_interval: The same for the time between checkpoints, or "none" or None for none.
            trace: Keep a timeline for `D.save_trace`.
            progress: Is called with "Reading", "Uploading" or "Building", and the share that is done.

        >>> D = net.distribute(A, products=10_000)
        """
        options = _checked(
            JobOptions(
                *(method, format, exchange, products, fragments, seed, solving, preconditioner, trace),
                *(patience, NONE if checkpoint_interval is None else checkpoint_interval),
            )
        )
        if progress is not None and not callable(progress):
            raise InputError("progress must be a function that takes a stage's name and a share.")
        call = Call(self._bridge)

        def on_read(share: float) -> None:
            if progress is not None:
                progress("Reading", share)

        def on_stage(stage: str, share: float) -> None:
            if progress is not None:
                call.hand_back(partial(progress, stage, share))

        # A copy, since a recovery must send what was first sent.
        source = _filled(source_of(A, copy=True, progress=on_read, dask_peers=self._dask_peers))

        async def submit() -> DistributedMatrix:
            """Wrapped at once, so that the job is freed if an interrupt leaves it unclaimed."""
            job = await self._node.submit(source, options, self._setting, on_stage=on_stage)
            return DistributedMatrix(self, self._bridge, job, self._dask_peers)

        return call.run(submit)

    def submit(self, kind: str, A: Any, /, **arguments: Any) -> DetachedJob:
        """Hand a job to the network. It returns once two members have it on disk, or the only one has.

        Args:
            kind: "solve", "lstsq", "eigen", "svd", "pagerank", "run", or "multiply" with `x` and `power`.
            A: All that `distribute` takes, but for blocks on Dask.
            arguments: Those of that call on a distributed matrix, by name. `method`, `format`, `products`,
                `fragments`, `exchange`, `seed`, `patience` and `checkpoint_interval` go to `distribute`.

        >>> job_id = net.submit("solve", A, b=b, rtol=1e-10).id
        """
        return self._submit(kind, A, arguments, {"inputs": roles_by_digest([("A", A), *arguments.items()])})

    def _submit(self, kind: str, A: Any, arguments: dict[str, Any], notes: dict[str, Any]) -> DetachedJob:
        kind = require_choice("kind of job", kind, KINDS)
        chosen = {name: arguments.pop(name) for name in _OF_DISTRIBUTE if name in arguments}
        if kind == "solve":
            chosen["preconditioner"] = arguments.get("preconditioner", AUTO)
        options = _checked(JobOptions(**chosen, solving=kind == "solve"))
        order = Order(kind, _filled(source_of(A, copy=False)), options, arguments, notes)
        with closing(order.source):
            kept = self._bridge.run(lambda: submit_detached(self._node, self._setting, order))
        return DetachedJob(self._bridge, lambda: self._node, kept.manifest, kept.copies)

    def job(self, job_id: str, /) -> DetachedJob:
        """The detached job with the id `job_id`, or enough of its start, whoever submitted it.

        >>> x = net.job("3f9a1c").result().x
        """
        manifest = self._bridge.run(lambda: find_detached(self._node, job_id))
        return DetachedJob(self._bridge, lambda: self._node, manifest)

    def on_close(self, function: Callable[[], object]) -> None:
        """Have `function` called when the network closes.

        >>> net.on_close(cluster.close)
        """
        self._cleanup.callback(function)

    def close(self) -> None:
        """Leave the network, and end the peers that this program started. Leaving a `with` block does so too.

        >>> net.close()
        """
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = f"{len(self._node.membership.roster.alive)} peers" if self._finalizer.alive else "closed"
        return f"<peermv.Network: {self._setting.world}, {state}>"


def _checked(options: JobOptions) -> JobOptions:
    return replace(
        options,
        method=AUTO if is_auto(options.method) else options.method,
        format=require_choice("format", options.format, (AUTO, *FORMATS)),
        exchange=require_choice("exchange", options.exchange, EXCHANGES),
        products=whole_number("products", options.products, least=1),
        seed=whole_number("seed", options.seed),
        preconditioner=require_choice("preconditioner", options.preconditioner, (AUTO, *PRECONDITIONERS)),
        patience=checked_patience(options.patience),
        checkpoint_interval=checked_checkpoint_interval(options.checkpoint_interval),
    )


def _filled(source: RowSource) -> RowSource:
    if not all(source.shape):
        raise InputError(f"A {source.shape[0]} × {source.shape[1]} matrix has nothing to distribute.")
    return source


def _shut_down(cleanup: ExitStack, owner_pid: int) -> None:
    if os.getpid() != owner_pid:  # a forked child must leave its parent's peers alone
        return
    if threading.current_thread().name.startswith("peermv"):
        # Garbage collection may run on one of the threads that closing waits for.
        threading.Thread(target=cleanup.close).start()
    else:
        cleanup.close()
