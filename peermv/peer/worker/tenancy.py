"""How a worker's memory is shared: what each job holds, has set aside, or waits for."""

from collections.abc import Callable
from dataclasses import dataclass

from peermv.protocol.job_control import TURN_LEASE_S, Claim, JobIdentity, Tenant, Tenants


@dataclass
class _Share:
    """One job's part of the memory."""

    identity: JobIdentity
    used_bytes: Callable[[], int]
    claim: Claim
    reserved_bytes: int = 0
    claimed_s: float = 0.0

    @property
    def held_bytes(self) -> int:
        return max(self.used_bytes(), self.reserved_bytes)


class Tenancy:
    """It only keeps the accounts. Each coordinator works out from them whether it is its turn."""

    def __init__(self, memory_bytes: int, clock: Callable[[], float]) -> None:
        self._memory_bytes, self._clock = memory_bytes, clock
        self._shares: dict[str, _Share] = {}

    @property
    def held_bytes(self) -> int:
        return sum(share.held_bytes for share in self._shares.values())

    def add(self, job: str, identity: JobIdentity, used_bytes: Callable[[], int]) -> None:
        self._shares[job] = _Share(identity, used_bytes, Claim(job))

    def remove(self, job: str) -> None:
        del self._shares[job]

    def held_by(self, job: str) -> int:
        return self._shares[job].held_bytes

    def waits(self, job: str) -> bool:
        return self._shares[job].claim.turn is not None

    def free_bytes(self, job: str) -> int:
        """What `job` may take besides what it uses."""
        share = self._shares.get(job)
        unused_bytes = share.held_bytes - share.used_bytes() if share else 0
        return max(0, self._memory_bytes - self.held_bytes + unused_bytes)

    def must_queue(self, job: str) -> bool:
        """Whether others wait for this worker, and `job` has nothing here yet."""
        return any(map(self._is_in_line, self._shares.values())) and not self.held_by(job)

    def claim(self, claim: Claim) -> None:
        share = self._shares[claim.job]
        fits = claim.reserved_bytes <= self._memory_bytes - self.held_bytes + share.held_bytes
        share.claim, share.claimed_s = claim, self._clock()
        share.reserved_bytes = claim.reserved_bytes if fits else 0

    def tenants(self) -> Tenants:
        jobs = []
        for job, share in self._shares.items():
            turn = share.claim.turn if self._is_in_line(share) else None
            jobs.append(Tenant(job, share.identity, share.held_bytes, turn, share.claim.wanted_bytes))
        return Tenants(self._memory_bytes, jobs)

    def _is_in_line(self, share: _Share) -> bool:
        return share.claim.turn is not None and self._clock() - share.claimed_s < TURN_LEASE_S
