"""Handing a job to the network: its checks, its files, and the keeper that takes it."""

import asyncio
import dataclasses
import logging
import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import scipy.sparse

from peermv.arrays import as_dense
from peermv.checks import is_auto, whole_number
from peermv.client.collection import raise_failure
from peermv.client.vector_files import loaded_if_named, opened_if_named
from peermv.coordinator.options import JobOptions, Setting
from peermv.coordinator.worker_pool import PATIENCE_S
from peermv.drivers.eigen import DEFAULT_PAIRS
from peermv.drivers.eigen.mass import as_mass_matrix
from peermv.drivers.kinds import check_arguments
from peermv.drivers.own import stored_run
from peermv.drivers.pagerank import as_weights
from peermv.drivers.svd import triplet_count
from peermv.errors import InputError, JobCancelledError, JobError, ShortageError
from peermv.links import format_bytes
from peermv.matrices.row_source import RowSource
from peermv.partitioning import cut, owner_count
from peermv.partitioning.methods import builtin_name
from peermv.peer.keeper.bundles import pack
from peermv.peer.keeper.store import MANIFEST_BYTES
from peermv.peer.keeper.transfer import fetch_packed, find_copies
from peermv.peer.node import Node
from peermv.protocol.detached import Copies, Keep, Kept, Manifest
from peermv.protocol.rpc import PeerLostError, RefusedError
from peermv.protocol.world import PeerId

log = logging.getLogger("peermv")

LOOK_AGAIN_S = 1.0
REPORT_BYTES = 2**14
_FINDINGS_BYTES = 128  # for each vector: its value, residual and error
_OF_FILES = {"b", "x", "x0", "v0", "modes", "personalization"}  # arguments that may name one
MAKE_ROOM = "Cancel jobs whose results are fetched, or start peers with a larger --disk or another --store."


@dataclasses.dataclass(frozen=True)
class Order:
    """All that a detached job is made from. Its `notes` come back with the result."""

    kind: str
    source: RowSource
    options: JobOptions
    arguments: Mapping[str, Any]
    notes: Mapping[str, Any] = dataclasses.field(default_factory=dict)


async def submit_detached(node: Node, setting: Setting, order: Order) -> Kept:
    """Returns once the job is safe."""
    patience_s = PATIENCE_S if setting.patience_s is None else setting.patience_s
    members = await _survey(node, patience_s)
    _require_memory(order.source, members)
    takes_code = all(member.takes_code for member in members.values())

    def prepare() -> tuple[dict[str, Any], dict[str, Any]]:
        """On another thread, since it may read the whole matrix and run a user's method."""
        arguments = _checked_arguments(order, takes_code)
        links = setting.emulated and msgspec.to_builtins(setting.emulated)
        options = vars(_storable(order.options, order.source, len(members)))
        return {
            "matrix": order.source,
            "options": options,
            "links": links,
            "notes": dict(order.notes),
        }, arguments

    inputs, arguments = await node.world.compute.run_slow(0.0, prepare)
    packed = await node.world.compute.run_slow(0.0, pack, inputs | {"arguments": arguments})
    manifest = Manifest(
        *(f"{node.world.rng.getrandbits(48):012x}", node.settings.owner, order.kind, order.source.shape[0]),
        inputs=packed.files,
        result_bytes=_result_bytes(order, arguments) + packed.files[0].size_bytes,  # which has the notes
    )
    _require_disk(manifest, members)
    with node.detached.offering(manifest.id, fetch_packed(node.world.compute, packed)) as errors:
        kept = await _hand_over(node, manifest, members, patience_s, errors)
    if kept.manifest.state == "failed":
        raise_failure(kept.manifest)
    if kept.copies == 1:
        log.warning(
            "Only one member has job %s, since no other keeps jobs. It is as safe as that disk.", manifest.id
        )
    return kept


async def _survey(node: Node, patience_s: float) -> dict[PeerId, Copies]:
    deadline_s = node.world.clock() + patience_s
    while True:
        members = await find_copies(node.channel, node.membership.others(), [])
        if any(member.free_bytes is not None for member in members.values()):
            return members
        if members or node.world.clock() >= deadline_s:
            raise JobError("No member of this network keeps detached jobs. Start a `peermv peer` on it.")
        await node.membership.changed(LOOK_AGAIN_S)


def _require_memory(source: RowSource, members: Mapping[PeerId, Copies]) -> None:
    """Spares the upload where there is no doubt. The coordinator's plan decides the rest."""
    accepted_bytes = sum(member.memory_bytes for member in members.values())
    if source.csr_bytes > accepted_bytes:
        raise ShortageError(
            f"The matrix needs more than {format_bytes(source.csr_bytes)} on the peers, and they accept "
            f"{format_bytes(accepted_bytes)}. Add peers, or start them with a larger --memory."
        )


def _require_disk(manifest: Manifest, members: Mapping[PeerId, Copies]) -> None:
    rooms = sorted((one.free_bytes for one in members.values() if one.free_bytes is not None), reverse=True)[
        :2
    ]
    if rooms[-1] < (needed_bytes := manifest.needed_bytes + MANIFEST_BYTES):
        raise JobError(
            f"The members' stores are too full for this job. It needs {format_bytes(needed_bytes)} on "
            f"{'each of two' if rooms[1:] else 'one'}, and the most room is "
            f"{' and '.join(map(format_bytes, rooms))}. {MAKE_ROOM}"
        )


def _checked_arguments(order: Order, takes_code: bool) -> dict[str, Any]:
    if order.kind == "run":
        return stored_run(order.source.shape, order.options.exchange, takes_code, **order.arguments)
    arguments = dict(order.arguments)
    for name in arguments.keys() & _OF_FILES:
        arguments[name] = opened_if_named(arguments[name], order.source.shape[name in ("x", "x0")])
    if order.kind == "eigen" and (M := arguments.get("M")) is not None:
        arguments["M"] = as_mass_matrix(loaded_if_named(M), order.source.shape[0])
    check_arguments(order.kind, order.source, arguments)
    if "personalization" in arguments:
        arguments["personalization"] = as_weights(arguments["personalization"], order.source.shape[0])
    return {name: as_dense(one) if _is_vectors(one) else one for name, one in arguments.items()}


def _is_vectors(value: Any) -> bool:
    if bool(scipy.sparse.issparse(value)):
        return len(np.shape(value)) == 1
    return isinstance(value, list | tuple | range) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def _storable(options: JobOptions, source: RowSource, peers: int) -> JobOptions:
    """A user's own method runs here, and only its owners are stored."""
    rows, count = source.shape[0], options.fragments
    if count is not None and not is_auto(count):
        count = whole_number("The number of fragments", count, 1, ' or "auto"')
        if count > rows:
            raise InputError(f"{rows:,} rows can't make {count:,} fragments. Ask for 1 to {rows:,}.")
    if is_auto(options.method) or builtin_name(options.method):
        return options
    count = count if isinstance(count, int) else owner_count(options.method, rows) or min(peers, rows)
    owners = cut(source, count, options.method, seed=options.seed).owner
    return dataclasses.replace(options, method=owners, fragments=count)


def _result_bytes(order: Order, arguments: Mapping[str, Any]) -> int:
    """The most that the result's vectors and its report can take."""
    kind, (rows, columns) = order.kind, order.source.shape
    state = list(arguments.get("state", {}).get("vectors", {}).values())
    types = [one.dtype for one in (*arguments.values(), *state) if hasattr(one, "dtype")]
    if kind == "eigen":
        count, length = arguments.get("k") or DEFAULT_PAIRS, rows
        if arguments.get("M") is None:  # the matrix may be unsymmetric, and its pairs then complex
            types.append(np.complex128)
    elif kind == "svd":
        count, length = triplet_count(arguments.get("k"), (rows, columns)), rows + columns
    else:
        given = state or [arguments.get("x" if kind == "multiply" else "b")]
        count = sum(math.prod(getattr(one, "shape", ())[1:]) for one in given)
        length = {"multiply": rows, "lstsq": columns}.get(kind, max(rows, columns))
    itemsize = np.result_type(np.float64, order.source.dtype, *types).itemsize
    return int(count * (length * itemsize + _FINDINGS_BYTES)) + REPORT_BYTES


async def _hand_over(
    node: Node, manifest: Manifest, members: dict[PeerId, Copies], patience_s: float, errors: list[Exception]
) -> Kept:
    refusals: dict[PeerId, str] = {}

    def merit(peer: PeerId) -> tuple[bool, bool, int, int, PeerId]:
        found, member = members[peer], node.membership.lookup(peer)
        has_room, is_reachable = (
            (found.free_bytes or 0) > manifest.needed_bytes,
            bool(member and member.address),
        )
        return has_room, is_reachable, -found.coordinated, found.memory_bytes, peer

    while keepers := [one for one in members if members[one].free_bytes is not None and one not in refusals]:
        peer = max(keepers, key=merit)
        try:
            return await node.channel.call(peer, Keep(manifest, hands_over=True), Kept)
        except PeerLostError:
            await asyncio.sleep(LOOK_AGAIN_S)
        except RefusedError as refusal:
            if errors:
                raise errors[0] from None
            if refusal.cause == "superseded":
                raise JobCancelledError(f"Job {manifest.id} was cancelled as it arrived.") from None
            if refusal.cause == "internal":
                raise JobError(f"The job can't be handed over: {refusal.detail}.") from None
            if refusal.cause == "neighbour":  # the transfer broke off
                await asyncio.sleep(LOOK_AGAIN_S)
            else:
                refusals[peer] = f"{node.membership.lookup(peer)} says that {refusal.detail}"
        members = await _survey(node, patience_s)
    raise JobError(f"The network can't keep this job: {next(iter(refusals.values()))}. {MAKE_ROOM}")
