"""Applying the subdomains' factors and the coarse problem together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.kernels.cost import dense_seconds, vector_seconds
from peermv.linalg import LocalOperator
from peermv.preconditioners.descriptor import FetchingPreconditioner
from peermv.preconditioners.factors import Factors
from peermv.preconditioners.schwarz.coarse import CoarseProblem
from peermv.preconditioners.schwarz.subdomain import Borrowing


class Schwarz(FetchingPreconditioner):
    """The coarse step comes first, and each peer keeps only its own rows of its subdomain's solution.

    If it is `symmetric`, the coarse step and all subdomains' whole solutions are added instead.
    """

    def __init__(
        self,
        A: LocalOperator,
        overlap: Borrowing,
        factors: Factors,
        coarse: CoarseProblem | None,
        symmetric: bool,
    ) -> None:
        self._A, self._overlap, self._factors, self.coarse = A, overlap, factors, coarse
        self._symmetric = symmetric
        self.nbytes = factors.nbytes + (coarse.nbytes if coarse else 0)
        self._cost_s = factors.cost_s + vector_seconds(len(A.row_map) + overlap.count, 6)
        self._cost_s += coarse.cost_s if coarse else 0.0
        self.described: dict[str, Any] = {}
        self.imprint: Array = np.empty(0)  # of the values for which the coarse space was made

    async def fetch(self, r: Array) -> Array:
        """r on the overlap, and then Pᴴ r. It may be a block."""
        A, coarse = self._A, self.coarse
        if coarse is None:
            return await self._overlap.entries(r)
        joining = A.communicator.start_joining(coarse.restrictor @ r)
        borrowed = await self._overlap.entries(r)
        joined = await A.processor.waiting("wait for a sum", joining)
        return np.concatenate([borrowed, coarse.restricted(joined.reshape(-1, *r.shape[1:]))])

    async def fetch_each(self, rs: Sequence[Array]) -> list[Array]:
        return list((await self.fetch(np.stack(rs, axis=1))).T.copy())

    async def apply_fetched(self, r: Array, fetched: Array, out: Array) -> None:
        solution = await self._A.processor.run(self._cost_s, self._solve, r, fetched)
        out[:] = solution[: len(r)]
        if self._symmetric:
            await self._overlap.give_back(solution[len(r) :], out)

    async def apply_fetched_each(
        self, rs: Sequence[Array], fetched: Sequence[Array], outs: Sequence[Array]
    ) -> None:
        run, height = self._A.processor.run, len(rs[0])
        solutions = [await run(self._cost_s, self._solve, *own) for own in zip(rs, fetched, strict=True)]
        if self._symmetric:
            block = np.stack(solutions, axis=1)
            await self._overlap.give_back(block[height:], block)
            solutions = list(block.T)
        for out, solution in zip(outs, solutions, strict=True):
            out[:] = solution[:height]

    async def apply_and_project(self, rs: Array, outs: Array, onto: Array) -> Array | None:
        """Each peer projects its subdomain's whole solutions, so the sum travels while it gives them back."""
        if not self._symmetric:
            return await super().apply_and_project(rs, outs, onto)
        run, height = self._A.processor.run, rs.shape[1]
        borrowing = self._overlap.start_entries(onto.T)
        fetched = await self.fetch_each(list(rs))
        borrowed = await borrowing()
        block = np.empty((height + self._overlap.count, len(rs)), rs.dtype)
        for column, own in enumerate(zip(rs, fetched, strict=True)):
            block[:, column] = await run(self._cost_s, self._solve, *own)

        @np.errstate(all="ignore")
        def project() -> Array:
            return np.asarray(onto @ block[:height].conj() + borrowed.T @ block[height:].conj()).conj().T

        cost_s = dense_seconds(len(block), len(onto), len(rs), rs.dtype.itemsize)
        total = self._A.start_sum(await run(cost_s, project))
        await self._overlap.give_back(block[height:], block)
        outs[:] = block[:height].T
        return await total

    @np.errstate(all="ignore")
    def _solve(self, r: Array, fetched: Array) -> Array:
        coarse, count = self.coarse, self._overlap.count
        residual = np.concatenate([r, fetched[:count]])
        solution = np.empty_like(residual)
        if coarse is None:
            self._factors.solve(residual, solution)
            return solution
        weights = np.empty(coarse.size, r.dtype)
        coarse.factors.solve(fetched[count:], weights)
        if coarse.image is not None:
            residual -= coarse.image @ weights
        self._factors.solve(residual, solution)
        solution[: len(r)] += coarse.prolongator @ weights[coarse.columns]
        return solution

    def facts(self) -> dict[str, Any]:
        return self.described | {"coarse_rows": self.coarse.size if self.coarse else 0}
