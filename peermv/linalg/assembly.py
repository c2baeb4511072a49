"""Making one more operator on the peers, which work out its halos among themselves."""

from peermv.arrays import Array, Csr, selection
from peermv.kernels import FragmentMatrix, build_seconds
from peermv.linalg.communicator import Communicator
from peermv.linalg.fragment import Fragment
from peermv.linalg.halo_plan import Ghosts
from peermv.linalg.local_operator import LocalOperator
from peermv.linalg.operator import Processor
from peermv.linalg.renumbering import renumbered
from peermv.linalg.row_map import RowMap


async def assemble(
    rows: Csr,
    row_map: RowMap,
    column_map: RowMap,
    communicator: Communicator,
    processor: Processor,
    *,
    number: int,
    products: int,
) -> LocalOperator:
    """The operator of which this peer has `rows`, with the whole matrix's columns. All peers call this.

    `number` tells it from the job's other operators, and `products` is how many it is likely to serve.
    """

    def build() -> tuple[Fragment, Array]:
        compact, ghost_ids = renumbered(rows.copy(), selection(column_map.ids))
        matrix = FragmentMatrix(
            compact,
            len(column_map),
            products=products,
            threads=processor.threads,
            timed=processor.timed,
            may_compile=processor.may_compile,
        )
        return Fragment(matrix, row_map.ids, column_map.ids), ghost_ids

    fragment, ghost_ids = await processor.run_slow(build_seconds(len(row_map), rows.nnz), build)
    ghosts = Ghosts(communicator.rank, ghost_ids, *await column_map.locate(communicator, ghost_ids))
    plan = ghosts.plan([ghost_ids], await communicator.deliver(ghosts.wanted))
    await communicator.reach(plan.neighbours)
    return LocalOperator((row_map.size, column_map.size), [fragment], plan, communicator, processor, number)
