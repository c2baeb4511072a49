"""What a cell can measure, and how measures and methods are explained to a reader."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from peermv.links import format_bytes, format_seconds

Unit = Literal["seconds", "bytes", "count", "ratio", "number"]  # a ratio is 1 at best


class Quantity(NamedTuple):
    """How one measure is labelled, explained and shown."""

    label: str
    unit: Unit
    meaning: str

    def show(self, value: float) -> str:
        if not math.isfinite(value):
            return "∞" if value > 0 else "-"
        if self.unit == "seconds":
            return format_seconds(value)
        if self.unit == "bytes":
            return format_bytes(round(value))
        if self.unit == "count":
            return f"{value:,.1f}".removesuffix(".0")  # a median may lie between two counts
        return f"{value:.5g}" if self.unit == "ratio" else f"{value:.3g}"


MEASURES = {
    "rows": Quantity("Rows", "count", "Rows of the matrix."),
    "nnz": Quantity("Stored entries", "count", "Stored entries of the matrix."),
    "fragments": Quantity("Fragments", "count", "How many parts the matrix was cut into."),
    "max_load": Quantity("Largest load (entries)", "count", "Stored entries in the fullest fragment."),
    "aimf": Quantity("AIMF: largest − smallest load (entries)", "count", "The absolute imbalance factor."),
    "rimf": Quantity(
        "RIMF: largest ÷ smallest load",
        "ratio",
        "The relative imbalance factor; 1 is perfect balance. A load is a fragment's stored entries.",
    ),
    "overload": Quantity(
        "Largest load ÷ its lower bound", "ratio", "How far the fullest fragment is from the best possible."
    ),
    "volume": Quantity(
        "Vector entries sent in one product", "count", "Entries that cross between fragments in one product."
    ),
    "messages": Quantity("Messages in one product", "count", "Messages between fragments in one product."),
    "partition_seconds": Quantity("Time to partition", "seconds", "By the stopwatch, on this machine."),
    "predicted_product_seconds": Quantity(
        "Predicted time of one product", "seconds", "By the cost model, on the cell's network."
    ),
    "setup_seconds": Quantity("Set-up time", "seconds", "Partitioning and sending the fragments."),
    "seconds": Quantity("Time after set-up", "seconds", "The computation, with its messages."),
    "total_seconds": Quantity("Total time, set-up included", "seconds", "Set-up and the computation."),
    "bytes_sent": Quantity("Data sent after set-up", "bytes", "By all peers, during the computation."),
    "halo_bytes": Quantity(
        "Data in halos", "bytes", "What neighbours swap, in products and preconditioners."
    ),
    "sum_bytes": Quantity("Data in sums", "bytes", "The parts and totals of sums over all peers."),
    "checkpoint_bytes": Quantity(
        "Data in checkpoints", "bytes", "The solver's state, saved on the submitter."
    ),
    "fragment_bytes": Quantity("Data in moved fragments", "bytes", "Rows that are sent again after set-up."),
    "vector_bytes": Quantity(
        "Data in inputs and results", "bytes", "Vectors to and from the submitter, again after each loss."
    ),
    "other_bytes": Quantity("Data in other messages", "bytes", "Progress, halo plans and control."),
    "delays": Quantity(
        "Delays", "count", "The longest chain of messages that wait on each other. Each costs one latency."
    ),
    "preconditioner_seconds": Quantity(
        "Time to build the preconditioner", "seconds", "A part of the time after set-up. Rebuilds count."
    ),
    "peers_at_end": Quantity("Peers at the end", "count", "How many held fragments when the job ended."),
    "redone_iterations": Quantity("Redone iterations", "count", "Those lost by going back to a checkpoint."),
    "recoveries": Quantity("Recoveries", "count", "How often the job recovered from lost peers."),
    "iterations": Quantity("Iterations", "count", "Redone ones included."),
    "iteration_seconds": Quantity("Time per iteration", "seconds", "Time after set-up ÷ iterations."),
    "residual": Quantity("Relative residual", "number", "The true ‖b − Ax‖ ÷ ‖b‖ of the answer."),
}

# The kinds of message in each measure of bytes. The last takes the rest.
_KINDS = {
    "halo_bytes": ("halo",),
    "sum_bytes": ("sum",),
    "checkpoint_bytes": ("checkpoint", "save"),
    "fragment_bytes": ("fragment", "rows", "values"),
    "vector_bytes": ("run", "result", "x", "y", "precondition"),
}
BYTE_MEASURES = (*_KINDS, "other_bytes")


def byte_measures(bytes_by_kind: Mapping[str, int]) -> dict[str, int]:
    """They add up to `bytes_sent`."""
    sizes = [sum(bytes_by_kind.get(kind, 0) for kind in kinds) for kinds in _KINDS.values()]
    return dict(zip(BYTE_MEASURES, [*sizes, sum(bytes_by_kind.values()) - sum(sizes)], strict=True))


METHOD_IDEAS = {
    "fsnr": "From the paper. Equally many consecutive rows in each fragment.",
    "gfsnr": "From the paper. As fsnr, with the spare rows placed at random and boundaries then moved.",
    "fsnz": "From the paper. Consecutive rows up to an equal share of the entries, then boundaries moved.",
    "gfsnz": "From the paper. Each row goes to the least loaded fragment, then rows are swapped.",
    "s-gfsnz": "From the paper. As gfsnz, with the rows sorted by rising load first.",
    "contiguous": "The cut into consecutive rows whose largest load is least.",
    "balanced": "The longest row first, then moves and swaps between any fragments. It ignores traffic.",
    "rcm": "Rows reordered to bring neighbours together (reverse Cuthill-McKee), then as contiguous.",
    "clustered": "Neighbouring rows joined into clusters in a few passes, and those cut for little traffic.",
    "hypergraph": "The least traffic that Mt-KaHyPar finds, with the largest load about 3% over its share.",
    "auto": "The method with the least predicted total time.",
}
