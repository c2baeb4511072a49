"""The storage formats. `storage` describes what each module provides."""

from peermv.arrays import Csr
from peermv.kernels.formats import bnd, bsr, csc, csr, dia, jad, msc, msr, sell, stencil
from peermv.kernels.storage import Plan

_MODULES = (csr, csc, msr, msc, bnd, dia, jad, sell, bsr, stencil)
FORMATS = tuple(module.__name__.rpartition(".")[2] for module in _MODULES)


def plan_format(name: str, block: Csr, threads: int) -> Plan:
    if name == "sell":  # the one whose layout depends on how it will be shared
        return sell.plan(block, threads)
    plan: Plan = _MODULES[FORMATS.index(name)].plan(block)
    return plan
