"""A loss that leaves room for the matrix, but for its lost fragment on no single peer."""

import asyncio

import pytest

from peermv.drivers.solve import solve
from tests.sharing.shared_network import A, play

SLOW = "latency=20ms"


def test_the_matrix_is_cut_again():
    async def story(net):
        job = await net.ada.distribute()
        solving = net.ada.solve(job, solver="cg", preconditioner="jacobi")
        await asyncio.sleep(0.8)
        net.peers[1].suffer("crash")
        await solving
        return job.report()

    report = play(story, peers=4, room=1.7, links=SLOW)
    assert (report["recoveries"], report["fragments"], report["peers_at_end"]) == (1, 3, 3)


@pytest.mark.parametrize(("room", "method"), [(1.7, "contiguous"), (1.2, "auto")])
def test_a_named_cut_stays_and_too_little_room_is_reported(room, method):
    async def story(net):
        job = await net.ada.distribute(method=method)
        net.peers[1].suffer("crash")
        return await net.ada.perform(job, solve, A.diagonal(), solver="cg", preconditioner="jacobi")

    assert "The peers that are left lack" in play(story, peers=4, room=room, links=SLOW).reason
