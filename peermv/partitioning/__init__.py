"""Ways to cut a matrix into fragments of whole rows, and the measures of a cut."""

from peermv.partitioning.measures import Partition, Traffic
from peermv.partitioning.methods import METHODS, PAPER_METHODS, SPEED_AWARE, Method, cut

__all__ = ["METHODS", "PAPER_METHODS", "SPEED_AWARE", "Method", "Partition", "Traffic", "cut"]
