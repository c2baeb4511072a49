"""Jobs are listed and cancelled whatever has become of their submitters."""

import asyncio

import numpy as np
import pytest

import peermv
from peermv.drivers.power import power
from peermv.drivers.solve import solve
from peermv.peer.job_registry import MOST_ENDED
from tests.sharing.shared_network import A, play


@pytest.mark.parametrize("fate", ["alive", "stall", "crash"])
def test_a_job_is_listed_with_its_owner_and_memory_and_is_freed_by_anyone(fate):
    async def story(net):
        job, clock = await net.ada.distribute(), asyncio.get_running_loop().time
        await net.ada.solve(job)
        held_bytes = net.reserved_bytes
        if fate != "alive":
            net.ada.suffer(fate)
        started_s = clock()
        (listed,) = (await net.bob.jobs()).values()
        assert (listed.id, listed.owner, listed.state) == (job.id, "ada@laptop", "running")
        assert (listed.rows, listed.peers, listed.memory_bytes) == (A.shape[0], 2, held_bytes)
        await net.bob.cancel(job.id[:6].upper())
        assert net.reserved_bytes == 0 < held_bytes
        assert clock() - started_s < 7
        listed = (await net.cy.jobs())[job.id]
        assert (listed.state, listed.reason, listed.memory_bytes) == ("cancelled", "by bob@laptop", 0)

    play(story)


def test_the_last_jobs_are_listed_after_their_submitter_has_left():
    async def story(net):
        ids = []
        for _ in range(MOST_ENDED + 2):
            job = await net.ada.distribute()
            await net.ada.do(job.close)
            ids.append(job.id)
        await net.ada.do(net.ada.node.close)
        lost = await net.bob.distribute()
        net.bob.suffer("crash")
        await asyncio.sleep(30)
        listed = await net.cy.jobs()
        assert list(listed) == [lost.id, *ids[::-1]][:MOST_ENDED]
        assert [one.state for one in listed.values()] == ["failed"] + ["done"] * (MOST_ENDED - 1)
        assert (await net.cy.cancel(ids[-1])).state == "done"

    play(story)


@pytest.mark.parametrize(("text", "message"), [("", "at least the first 4"), ("nothing", "knows a job")])
def test_an_id_that_names_no_job_cancels_none(text, message):
    async def story(net):
        job = await net.ada.distribute()
        with pytest.raises(peermv.InputError, match=message):
            await net.bob.cancel(text)
        await net.ada.solve(job)

    play(story)


@pytest.mark.parametrize("frozen_s", [0, 5, 100, 1000])
@pytest.mark.parametrize("is_running", [False, True])
def test_a_cancelled_job_ends_in_an_error_and_is_never_placed_again(frozen_s, is_running):
    async def story(net):
        job, x = await net.ada.distribute(), np.ones(A.shape[0])
        call = net.ada.perform(job, power, x, 300) if is_running else None
        await asyncio.sleep(1)
        if frozen_s:
            net.ada.suffer("stall")
        assert bool((await net.bob.jobs())[job.id].iterations) == is_running
        await net.bob.cancel(job.id)
        await asyncio.sleep(frozen_s)
        net.ada.suffer("resume")
        with pytest.raises(peermv.JobCancelledError, match=f"Job {job.id} was cancelled by bob@laptop"):
            await (call or net.ada.perform(job, power, x, 3))
        await asyncio.sleep(1)
        assert not any(peer.node.worker.assignments for peer in net.peers)

    play(story, links="latency=50ms")


def test_a_job_is_listed_as_its_last_call_ended():
    async def story(net):
        jobs = [await net.ada.distribute() for _ in range(3)]
        await net.ada.solve(jobs[0])
        await net.ada.perform(jobs[1], solve, np.ones(A.shape[0]), preconditioner="none", maxiter=2)
        interrupted = net.ada.perform(jobs[2], power, np.ones(A.shape[0]), 300)
        await asyncio.sleep(1)
        await net.ada.do(interrupted.cancel)
        await net.ada.do(net.ada.node.close)
        await asyncio.sleep(1)
        listed = await net.bob.jobs()
        assert [listed[job.id].state for job in jobs] == ["done", "failed", "cancelled"]

    play(story, room=10, links="latency=50ms")


def test_a_program_lists_jobs_in_a_simulation():
    with peermv.simulate(3) as net:
        with net.distribute(A) as D:
            iterations = D.solve(np.ones(A.shape[0])).iterations
            (job,) = net.jobs()
            assert (job["state"], job["peers"], job["iterations"]) == ("running", 3, iterations)
        assert [(one["job"], one["state"]) for one in net.jobs()] == [(job["job"], "done")]
