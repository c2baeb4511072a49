import asyncio
import gc
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from peermv.simulator.loop import Deadlock, Process, VirtualLoop


@pytest.fixture
def loop():
    loop = VirtualLoop()
    yield loop
    loop.close()


async def tick(times, gap_s=1):
    while True:
        await asyncio.sleep(gap_s)
        times.append(asyncio.get_running_loop().time())


def test_a_year_passes_at_once_and_timeouts_work(loop):
    async def wait():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3e7):
                await asyncio.Event().wait()
        return await asyncio.gather(asyncio.sleep(1, "a"), asyncio.wait_for(asyncio.sleep(2, "b"), 5))

    assert loop.run_until_complete(wait()) == ["a", "b"]
    assert loop.time() == 3e7 + 2


def test_timers_for_one_time_run_in_the_order_they_were_set(loop):
    order = []
    handles = [loop.call_at(1, order.append, number) for number in range(5000)]
    for handle in handles[::2]:
        handle.cancel()
    for _ in range(5000):
        loop.call_at(1, order.append, "cancelled").cancel()
    loop.run_until_complete(asyncio.sleep(2))
    assert order == list(range(1, 5000, 2))


@pytest.mark.parametrize("seed", range(5))
def test_skipping_ahead_gives_the_order_and_times_that_timers_give(seed):
    def played(may_skip):
        loop, log, skips = VirtualLoop(), [], []

        async def steps(name):
            rng = random.Random(f"{seed} {name}")
            for _ in range(300):
                delay_s = rng.expovariate(1) * rng.choice([1e-5, 1e-3])
                skips.append(may_skip and loop.skip_to(loop.time() + delay_s))
                if not skips[-1]:
                    await asyncio.sleep(delay_s)
                log.append((name, loop.time()))

        async def together():
            await asyncio.gather(*map(steps, "abc"))

        loop.run_until_complete(together())
        loop.close()
        assert any(skips) == may_skip
        return log

    assert played(True) == played(False)


def test_waiting_for_nothing_is_an_error(loop):
    with pytest.raises(Deadlock):
        loop.run_until_complete(asyncio.Event().wait())


def test_any_thread_can_drive_it_even_one_with_a_running_loop(loop):
    async def inside_another():
        outer = asyncio.get_running_loop()
        loop.run_until_complete(asyncio.sleep(1))
        assert asyncio.get_running_loop() is outer

    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, inside_another()).result()
    loop.run_until_complete(asyncio.sleep(1))
    assert loop.time() == 2


def test_threads_are_refused(loop):
    with pytest.raises(RuntimeError, match="no threads"):
        loop.run_until_complete(asyncio.to_thread(print))


def test_a_stall_holds_all_that_a_process_started_and_nothing_else(loop):
    process, stalled, other = Process(), [], []

    async def parent():
        await asyncio.create_task(tick(stalled))

    loop.create_task(parent(), context=process.context.copy())
    loop.create_task(tick(other))
    loop.call_at(1.5, loop.stall, process)
    loop.call_at(2.5, loop.stall, process)
    loop.call_at(3.5, loop.resume, process)
    loop.call_at(4.25, loop.resume, process)
    loop.run_until_complete(asyncio.sleep(5.5))
    assert stalled == [1, 4.25, 5.25]
    assert other == [1, 2, 3, 4, 5]


def test_a_crashed_process_runs_no_cleanup_while_others_run_and_leaves_no_noise(caplog):
    loop, process, log = VirtualLoop(), Process(), []

    async def victim():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.Event().wait())
        finally:
            log.append("cleanup")
            await asyncio.sleep(100)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loop.create_task(victim(), context=process.context.copy())
        loop.run_until_complete(asyncio.sleep(1))
        loop.stall(process)
        loop.create_task(victim(), context=process.context.copy())  # never even starts
        gc.collect()
        loop.run_until_complete(asyncio.sleep(1))
        assert not log
        loop.close()
        assert not asyncio.all_tasks(loop)
        del loop, process
        gc.collect()
    assert not caught and not caplog.records


def test_a_failing_callback_is_logged_and_the_loop_goes_on(loop, caplog):
    loop.call_soon(lambda: 1 / 0)
    loop.run_until_complete(asyncio.sleep(1))
    assert "ZeroDivisionError" in caplog.text


def test_timers_near_and_far_fire_by_time_and_then_in_the_order_they_were_set(loop):
    rng, timers, fired = random.Random(0), [], []

    def set_one():
        delay_s = rng.choice([0, 2**-9, 0.5, rng.random() / 1000, rng.random(), 1e4 * rng.random()])
        timers.append(loop.call_later(delay_s, fire, len(timers)))

    def fire(number):
        fired.append((loop.time(), number))
        if len(timers) < 10_000:  # enough for cancelled ones to be swept out
            set_one()
            set_one()
            timers[-rng.randint(1, 2)].cancel()

    for _ in range(100):
        set_one()
    loop.call_at(float("inf"), fired.clear)
    loop.run_until_complete(asyncio.sleep(1e7))
    assert fired == sorted((timer.when(), at) for at, timer in enumerate(timers) if not timer.cancelled())
