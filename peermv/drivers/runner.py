"""What a driver needs from a job."""

from collections.abc import Callable
from typing import Protocol, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from peermv.coordinator.job import Job
from peermv.coordinator.run_order import Outcome, RunOrder
from peermv.coordinator.worker_pool import NoPeersError
from peermv.drivers import audit
from peermv.drivers.central import iterate_centrally
from peermv.drivers.history import SolveHistory
from peermv.errors import InputError
from peermv.links import LinkModel
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.planning.solve_times import Circumstances, SolveTimes
from peermv.protocol.world import PeerId, World
from peermv.solvers.state import State

T = TypeVar("T")
Args = TypeVarTuple("Args")

# For each submitter, the peers that last built each preconditioner, in whichever job.
_built_in: WeakKeyDictionary[World, dict[str, set[PeerId]]] = WeakKeyDictionary()


class Runner(Protocol):
    """A job during one call."""

    summary: MatrixSummary
    exchange: str
    seed: int
    partition: Partition
    network: LinkModel  # described or measured; host 0 is the submitter
    loading_share: float  # of the time to load a preconditioner's code, which the peers still have to spend
    loaded: frozenset[str]  # the preconditioners whose code all peers have loaded
    history: SolveHistory
    holders: list[int]  # of each fragment; its host is one more

    async def iterate(self, order: RunOrder, state: State) -> Outcome:
        """Run a solver to its end, through any loss of peers.

        Raises `PreconditionerError` if a peer can't build the preconditioner that the order names, and
        `NoRoomError` if the solver doesn't fit in memory.
        """

    async def drop_faulty_peers(self) -> bool:
        """Probe every fragment against the matrix, drop the peers that answer wrongly, and say if any did."""

    async def compute(self, cost_s: float, function: Callable[[*Args], T], *args: *Args) -> T:
        """Run work on the submitter that takes about `cost_s` on the reference machine."""


def require_direct_exchange(runner: Runner, job: str) -> None:
    if runner.exchange != "direct":
        raise InputError(f"{job} needs the exchange direct. {runner.exchange} is only a baseline.")


def solve_times(
    runner: Runner,
    summary: MatrixSummary,
    cut: Partition,
    columns: int,
    has_modes: bool = False,
    together: int = 1,
) -> SolveTimes:
    """For a matrix on the runner's peers, with so many `columns` to share what is built.

    So many as are solved `together` share their messages too.
    """
    circumstances = Circumstances(columns, has_modes, runner.loading_share, runner.loaded, together)
    return SolveTimes(summary, cut, runner.network, runner.exchange, runner.holders, circumstances)


class JobRunner:
    """The `Runner` of a job on peers. Under the star baselines its solvers run on the submitter."""

    def __init__(self, job: Job) -> None:
        self.summary, self.exchange, self.seed = job.summary, job.options.exchange, job.options.seed
        self.partition, self.network, self.holders = job.partition, job.network, job.holders
        self.compute, self.loading_share = job.compute, job.loading_share
        self.history: SolveHistory = job.derived.setdefault(SolveHistory, SolveHistory())
        self._job, self._built = job, _built_in.setdefault(job.world, {})
        self.loaded = frozenset(name for name, peers in self._built.items() if self._peers() <= peers)

    def _peers(self) -> set[PeerId]:
        return {worker.id for worker in self._job.deployment.portions}

    async def iterate(self, order: RunOrder, state: State) -> Outcome:
        if self.exchange == "direct":
            outcome = await self._job.iterate(order, state)
        else:
            outcome = await iterate_centrally(self._job, order, state)
        self._built[order.spec.preconditioner] = self._peers()
        return outcome

    async def drop_faulty_peers(self) -> bool:
        try:
            return await audit.drop_faulty_peers(self._job)
        except NoPeersError:
            return False
