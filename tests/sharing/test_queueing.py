"""Jobs that don't fit beside each other take turns, and none waits for ever."""

import asyncio
import random

import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from peermv.drivers.eigen import eigen
from peermv.planning import fragment_bytes
from tests.sharing.shared_network import A_BYTES, A, play

SMALL = peermv.load("poisson2d:8")
PAIRS = 6
EIGENVALUES = np.linalg.eigvalsh(A.toarray())[::-1][:PAIRS]


async def one_job(user, order=None, matrix=A, hold_s=0.0, **options):
    job = await user.distribute(matrix)
    if order is not None:
        order.append(user)
    result = await user.solve(job, matrix, **options)
    await asyncio.sleep(hold_s)
    await user.do(job.close)
    return result


async def started(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(2)
    return task


def test_waiting_jobs_hold_nothing_say_for_whom_and_start_in_order(caplog):
    async def story(net):
        first, order = await net.ada.distribute(), []
        held_bytes, queue = net.reserved_bytes, [net.dee, net.bob, net.eve, net.cy]
        tasks = [await started(one_job(user, order, hold_s=1)) for user in queue]
        await asyncio.sleep(100)
        listed = list((await net.ada.jobs()).values())
        assert [one.owner.split("@")[0] for one in listed] == ["ada", "dee", "bob", "eve", "cy"]
        for place, one in enumerate(listed[1:], 1):
            assert (one.state, one.memory_bytes) == ("waiting", 0)
            assert one.waiting_for == tuple(earlier.id for earlier in listed[:place])
        assert net.reserved_bytes == held_bytes
        assert caplog.text.count(f"job {first.id} of ada@laptop holds") == 4
        await net.ada.do(first.close)
        await asyncio.gather(*tasks)
        assert order == queue

    play(story)


def test_what_can_never_fit_is_refused_at_once_however_long_the_line():
    async def story(net):
        await net.ada.distribute()
        await started(net.bob.distribute())
        held_bytes = net.reserved_bytes
        async with asyncio.timeout(0.4):
            with pytest.raises(peermv.InputError, match="is missing"):
                await net.cy.distribute(peermv.load("poisson2d:30"))
            with pytest.raises(peermv.InputError, match="This program's other matrices hold"):
                await net.ada.distribute()
        assert net.reserved_bytes == held_bytes
        failed = [one for one in (await net.dee.jobs()).values() if one.state == "failed"]
        assert len(failed) == 2

    play(story)


def test_a_small_job_passes_unless_it_would_take_what_the_line_waits_for():
    async def story(net):
        first, order = await net.ada.distribute(), []
        large = await started(one_job(net.bob, order, peermv.load("poisson2d:22")))
        await net.cy.distribute(SMALL)
        medium = await started(one_job(net.dee, order, peermv.load("poisson2d:11")))
        assert order == [], "it fits in what is free, but bob's job wouldn't fit beside it"
        await net.ada.do(first.close)
        await asyncio.gather(large, medium)
        assert order == [net.bob, net.dee]

    play(story, peers=1)


def test_a_peer_that_joins_lets_a_waiting_job_start():
    async def story(net):
        await net.ada.distribute()
        waiting = await started(one_job(net.bob))
        assert not waiting.done()
        await net.add_peer()
        await waiting

    play(story)


@pytest.mark.parametrize("fate", ["stall", "crash", "cancel"])
def test_a_waiting_job_that_is_frozen_gone_or_cancelled_blocks_nobody(fate):
    async def story(net):
        first = await net.ada.distribute()
        doomed, last = await started(net.bob.distribute()), await started(one_job(net.cy))
        if fate == "cancel":
            await net.dee.cancel(next(iter(net.bob.node.jobs)))
            with pytest.raises(peermv.JobCancelledError, match="cancelled by dee@laptop"):
                await doomed
        else:
            net.bob.suffer(fate)
        await net.ada.do(first.close)
        await asyncio.wait_for(last, 15)
        if fate == "stall":
            net.bob.suffer("resume")
            await net.bob.solve(await doomed)

    play(story)


def test_programs_that_each_hold_a_matrix_and_want_another_both_get_it():
    async def program(user):
        first = await user.distribute()
        await asyncio.sleep(5)
        second = await user.distribute()
        for job in (first, second, first):
            await user.solve(job)
        await user.do(user.node.close_jobs)

    async def story(net):
        await asyncio.gather(program(net.ada), program(net.bob))

    play(story, room=2.5)


async def eigen_job(user, job):
    result = await user.perform(job, eigen, k=PAIRS)
    np.testing.assert_allclose(result.values, EIGENVALUES, rtol=1e-6)
    await user.do(job.close)


def least_room(story):
    """In copies of A, within a tenth."""
    room = 1.1
    while True:
        try:
            play(story, room=room)
        except peermv.Error:
            room *= 1.1
        else:
            return room


def test_runs_that_each_need_the_others_fragments_gone_take_turns():
    async def alone(net):
        await eigen_job(net.ada, await net.ada.distribute())

    async def together(net):
        jobs = {user: await user.distribute() for user in (net.ada, net.bob)}
        first = await started(eigen_job(net.ada, jobs[net.ada]))
        listed = (await net.cy.jobs())[jobs[net.ada].id]
        assert (listed.state, listed.waiting_for) == ("waiting", (jobs[net.bob].id,))
        await asyncio.gather(first, eigen_job(net.bob, jobs[net.bob]))

    play(together, room=least_room(alone))


def test_a_cut_that_was_squeezed_beside_another_job_is_redone_for_a_run_that_needs_the_room():
    async def alone(net):
        await eigen_job(net.ada, await net.ada.distribute())

    async def together(net):
        rows = int(net.peer_bytes - A_BYTES / 10) // fragment_bytes(1, 1, 8)
        await net.bob.distribute(sp.eye_array(rows, format="csr"), fragments=1)
        job = await net.ada.distribute()
        assert job.partition.max_load > 0.6 * A.nnz
        waiting = await started(eigen_job(net.ada, job))
        await net.bob.do(net.bob.node.close_jobs)
        await waiting

    play(together, room=least_room(alone))


def test_a_named_preconditioner_waits_for_memory_and_auto_does_without():
    async def alone(net):
        await one_job(net.ada, preconditioner="lu")

    async def together(net):
        others = [await net.bob.distribute() for _ in range(int(2 * net.peer_bytes / A_BYTES) - 1)]
        assert (await one_job(net.cy)).preconditioner != "lu"
        named = await started(one_job(net.ada, preconditioner="lu"))
        assert {*(await net.cy.jobs())[next(iter(net.ada.node.jobs))].waiting_for} == {
            one.id for one in others
        }
        await net.bob.do(net.bob.node.close_jobs)
        assert (await named).preconditioner == "lu"

    play(together, room=1.2 * least_room(alone))


def test_after_a_loss_a_job_waits_for_room_on_the_peers_that_are_left():
    async def story(net):
        jobs = {user: await user.distribute() for user in (net.ada, net.bob)}
        net.peers[0].suffer("crash")
        solving = await started(net.ada.solve(jobs[net.ada]))
        assert not solving.done()
        await net.bob.do(jobs[net.bob].close)
        await solving

    play(story, peers=3, room=2.4)


@pytest.mark.parametrize("seed", range(6))
def test_users_who_all_come_at_once_all_get_their_answers(seed):
    rng = random.Random(seed)

    async def program(user):
        for _ in range(2):
            await asyncio.sleep(rng.choice([0, 0, rng.random()]))
            matrix = peermv.load(f"poisson2d:{rng.choice([6, 12, 20, 20])}")
            kept = await user.distribute(SMALL) if rng.random() < 0.4 else None
            await one_job(user, None, matrix, rng.random(), preconditioner="jacobi")
            if kept:
                await user.solve(kept, SMALL)
                await user.do(kept.close)

    async def story(net):
        if rng.random() < 0.5:
            asyncio.get_running_loop().call_later(3 * rng.random(), net.peers[0].suffer, "crash")
        await asyncio.gather(*map(program, net.users))
        await asyncio.sleep(1)
        assert not any(peer.node.worker.assignments for peer in net.peers[1:])

    play(story, peers=4, room=rng.uniform(2.2, 3), links=rng.choice(["lan", "broadband"]), seed=seed)
