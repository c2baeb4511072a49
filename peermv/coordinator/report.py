"""What `D.report()` says of a job and its last call."""

from typing import Any

from peermv.coordinator.deployment import Deployment
from peermv.coordinator.job_metrics import CallCosts
from peermv.coordinator.options import Setting
from peermv.coordinator.worker_pool import WorkerPool
from peermv.matrices.row_source import RowSource
from peermv.protocol.messages import Member


def call_report(
    costs: CallCosts,
    setup: CallCosts,
    *,
    source: RowSource,
    deployment: Deployment,
    pool: WorkerPool,
    submitter: Member,
    setting: Setting,
    exchange: str,
    why: str,
) -> dict[str, Any]:
    portions = deployment.portions
    workers = [one for one in pool.known.values() if one in portions or one.id in costs.accounts]
    workers.sort(key=lambda worker: worker.host)
    network = deployment.network_of(workers)
    per_peer = [
        {"host": worker.host if worker else 0, "id": member.id, "hostname": member.hostname}
        | {"fragments": len(portions[worker].fragments) if worker in portions else 0}
        | costs.of_peer(worker, network.host(position).uplink_bytes_per_s)
        for position, (worker, member) in enumerate(
            [(None, submitter), *((one, one.member) for one in workers)]
        )
    ]
    return {
        "rows": source.shape[0],
        "cols": source.shape[1],
        "nnz": source.nnz,
        "peers": len(deployment.ever_held),
        "peers_at_end": sum(worker.id in pool.workers for worker in portions),
        "fragments": deployment.partition.count,
        "method": deployment.partition.method,
        "why": why,
        "format": ",".join(deployment.formats()),
        "exchange": exchange,
        "network": network.name,
        "world": setting.world,
        "seconds": costs.seconds,
        "preconditioner_seconds": costs.preconditioner_s,
        **costs.preconditioner_facts,
        "setup_seconds": setup.seconds,
        "setup_bytes": sum(setup.bytes_by_kind.values()),
        "bytes_sent": sum(costs.bytes_by_kind.values()),
        "bytes_by_kind": costs.bytes_by_kind,
        "messages_by_kind": costs.messages_by_kind,
        "delays": None if setting.world == "real" else costs.delays,
        "redone_iterations": costs.redone_iterations,
        "recoveries": costs.recoveries,
        "recovered_at": costs.recovered_at,
        "rebalances": costs.rebalances,
        "per_peer": per_peer,
    }
