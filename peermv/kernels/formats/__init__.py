"""The storage formats."""

FORMATS = ("csr", "csc", "msr", "msc", "bnd", "dia", "jad", "sell", "bsr", "stencil")
