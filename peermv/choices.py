"""The names of the formats, methods and exchanges. They are here so that `--help` needn't import NumPy."""

from importlib.util import find_spec

FORMATS = ("csr", "csc", "msr", "msc", "bnd", "dia", "jad", "sell", "bsr", "stencil")
EXCHANGES = ("direct", "star", "broadcast")
PAPER_METHODS = ("fsnr", "gfsnr", "fsnz", "gfsnz", "s-gfsnz")
# Mt-KaHyPar has no build for Windows on Arm.
WHOLE_METHODS = ("rcm", *(["hypergraph"] if find_spec("mtkahypar") else []))  # they hold the whole pattern
SPEED_AWARE = ("contiguous", "balanced", *WHOLE_METHODS, "clustered")
METHODS = PAPER_METHODS + SPEED_AWARE
