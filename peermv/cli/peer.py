"""`peermv peer`."""

import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from peermv.cli.guard import Writes
from peermv.cli.options import Advertise, Threads, TokenFile, seconds
from peermv.errors import InputError
from peermv.machine import thread_environment, usable_cores

if TYPE_CHECKING:
    from peermv.peer.node import Node

log = logging.getLogger("peermv")

TIGHT_MEMORY_BYTES = 10**9  # below this, what the allocator keeps for reuse would be a large share


def peer(
    listen: Annotated[
        str | None,
        Option(metavar="ADDR", help="By default port 7700 of all interfaces or, with --join, a free port."),
    ] = None,
    join: Annotated[
        list[str] | None,
        Option(metavar="ADDR", help="Any member of the network. Without it, start a new one."),
    ] = None,
    advertise: Advertise = None,
    threads: Threads = None,
    memory: Annotated[
        str | None,
        Option(metavar="SIZE", help="The most that it accepts, such as 2GB. By default 60% of memory."),
    ] = None,
    timeout: Annotated[
        str | None,
        Option(metavar="TIME", help="Give up joining after this long. By default it keeps trying."),
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(
            metavar="MODULE",
            help="Let jobs run this module's iterations here. It may be given several times.",
        ),
    ] = None,
    store: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep detached jobs here. By default in the user's folder for data."),
        Writes(),
    ] = None,
    disk: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="The most that they may take, such as 50GB, or 0 for none. By default half the free space.",
        ),
    ] = None,
    token_file: TokenFile = None,
    quiet: Annotated[
        bool, Option("--quiet", help="Don't log the joins and losses of other members.")
    ] = False,
) -> None:
    """Run a peer, which works on the jobs of a network until it is stopped.

    Example: peermv peer --join node1:7700
    """
    os.environ.update(thread_environment(threads or usable_cores()))  # before NumPy loads
    import asyncio

    from peermv.cli.invitation import print_invitation
    from peermv.client.event_loop import PreciseLoop
    from peermv.client.nodes import Offer, member_addresses
    from peermv.client.serving import serve
    from peermv.heap import hoard_no_memory, share_one_heap
    from peermv.links import parse_bytes
    from peermv.peer.keeper.homes import home_of
    from peermv.peer.keeper.service import Storage
    from peermv.peer.keeper.shelves import store_folder
    from peermv.peer.keeper.store import Store
    from peermv.protocol.addresses import DEFAULT_PORT, is_loopback
    from peermv.protocol.token import find_token
    from peermv.solvers.own_code import AllowedCode

    members = [address for option in join or [] for address in member_addresses(option)]
    memory_bytes = None if memory is None else int(parse_bytes(memory, "--memory"))
    if memory_bytes == 0:
        raise InputError("--memory must be above zero, such as 2GB.")
    share_one_heap()
    if memory_bytes is not None and memory_bytes < TIGHT_MEMORY_BYTES:
        hoard_no_memory()
    modules = [name.strip().removesuffix(".py") for option in allow or [] for name in option.split(",")]
    if modules:
        sys.path.append(os.getcwd())  # noqa: PTH109  (an installed command doesn't look here, as `python` does)
    allowed, timeout_s = AllowedCode(modules), seconds(timeout, "--timeout")
    disk_bytes = None if disk is None else 0 if disk.strip() == "0" else int(parse_bytes(disk, "--disk"))
    token = find_token(token_file, create=not members)
    folder = None if disk_bytes == 0 else store_folder(store, token)
    listen = listen or (None if members else f"*:{DEFAULT_PORT}")
    storage = None if folder is None else Storage(Store(folder, disk_bytes, home_of(listen, members)))
    offer = Offer(True, threads, memory_bytes, allowed, storage)

    def on_ready(node: "Node") -> None:
        address = node.member.address or node.world.transport.address
        if not members:
            print_invitation(address, token_file, lasting=True)
        elif is_loopback(address) and not listen:
            log.info(
                "it listens on loopback, so other machines reach it through a relay; --listen :0 avoids that"
            )
        if storage:
            log.info("it keeps detached jobs in %s", storage.store.path)
        elif disk_bytes != 0:
            log.warning(
                "it keeps no detached jobs, since it can't write the user's folder for data; give --store"
            )
        log.info("peer %s is ready on %s; other members: %d", node.id, address, len(node.membership.others()))

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", force=True)
    log.setLevel(logging.INFO)
    logging.getLogger("peermv.members").disabled = quiet
    with asyncio.Runner(loop_factory=PreciseLoop) as runner:
        runner.run(serve(listen, members, token, offer, advertise, timeout_s, on_ready))
