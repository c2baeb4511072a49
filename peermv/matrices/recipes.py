"""Generator names such as `random:5000,density=0.13,seed=1`: parsing them and checking their size."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import default_rng

from peermv.arrays import Csr
from peermv.errors import InputError, require_choice
from peermv.matrices import generators
from peermv.matrices.canonical import as_csr
from peermv.matrices.grids import Banded, FivePoint, GeneratedRows, TwentySevenPoint
from peermv.matrices.limits import require_memory
from peermv.matrices.row_source import RowsInMemory, RowSource

MOST_ENTRIES = 10**18


@dataclass(frozen=True)
class GeneratorParameter:
    """A number that a generator takes, with its default and its range."""

    name: str
    default: float
    rule: str
    allows: Callable[[float], bool]


@dataclass(frozen=True)
class Recipe:
    """`build` takes the size, the setting's value and the seed.

    A matrix that can be made only whole has `peak_bytes`, which takes the first two.
    """

    build: Callable[[int, float, int], Csr | GeneratedRows]
    peak_bytes: Callable[[int, float], float] | None = None
    setting: GeneratorParameter | None = None


SIZE = GeneratorParameter(
    "size", 1, "a whole number from 1 to 1e15", lambda n: 1 <= n <= 1e15 and n.is_integer()
)
SEED = GeneratorParameter(
    "seed", 0, "a whole number from 0 to 1e15", lambda n: 0 <= n <= 1e15 and n.is_integer()
)

RECIPES = {
    "poisson2d": Recipe(lambda side, *_: FivePoint(side)),
    "poisson3d": Recipe(lambda side, *_: TwentySevenPoint(side)),
    "diffusion2d": Recipe(lambda side, _, seed: FivePoint(side, seed)),
    "mesh2d": Recipe(lambda n, _, seed: generators.mesh2d(n, default_rng(seed)), lambda n, _: 800 * n),
    "random": Recipe(
        lambda n, density, seed: generators.random(n, density, default_rng(seed)),
        generators.random_peak_bytes,
        GeneratorParameter("density", 0.13, "a number above 0 and at most 1", lambda share: 0 < share <= 1),
    ),
    "banded": Recipe(
        lambda n, hbw, seed: Banded(n, int(hbw), seed),
        None,
        GeneratorParameter(
            "hbw", 400, "a whole number, 0 or more", lambda hbw: hbw >= 0 and hbw.is_integer()
        ),
    ),
    "powerlaw": Recipe(
        lambda n, degree, seed: generators.powerlaw(n, degree, default_rng(seed)),
        lambda n, degree: n * (64 + 36 * min(n, degree)),
        GeneratorParameter("degree", 16, "a number above 0", lambda degree: 0 < degree < 1e15),
    ),
}


def names_generator(text: str) -> bool:
    """Whether `text` is meant as a generator, rightly spelled or not. `C:` is a drive."""
    return text.strip().lower() in RECIPES or re.fullmatch(r"\s*\w{2,}\s*:[^/\\]*", text) is not None


def generate(text: str) -> Csr:
    source = generated_rows(text)
    if source.recipe is None:
        return source.whole()
    require_memory(source.csr_bytes + 32 * source.shape[0] + 5 * source.nnz, f"Generating {text!r}")
    return as_csr(source.rows(slice(0, source.shape[0])), copy=False)


def generated_rows(text: str, *, may_build: bool = True) -> RowSource:
    """If the matrix can be made only whole, that happens now, or is refused unless it `may_build`."""
    spelled, _, arguments = text.partition(":")
    name = require_choice("generator", spelled, RECIPES)
    recipe = RECIPES[name]
    own = [recipe.setting] if recipe.setting else []
    try:
        size, values = _parse_arguments(arguments, [*own, SEED])
    except InputError as error:
        example = ",".join([f"{name}:1000", *(f"{s.name}={s.default}" for s in [*own, SEED])])
        raise InputError(f"Can't generate {text!r}: {error} Example: {example}") from None
    value = values[own[0].name] if own else 0
    if recipe.peak_bytes is not None:
        if not may_build:
            raise InputError(f"{name} can be made only whole.")
        require_memory(int(recipe.peak_bytes(size, value)), f"Generating {text!r}")
    made = recipe.build(size, value, int(values["seed"]))
    if not isinstance(made, GeneratedRows):
        return RowsInMemory(as_csr(made, copy=False))
    if made.nnz > MOST_ENTRIES:
        raise InputError(f"Generating {text!r} needs a billion GB or more of memory.")
    made.recipe = ",".join([f"{name}:{size}", *(f"{key}={number:.0f}" for key, number in values.items())])
    return made


def _parse_arguments(arguments: str, settings: list[GeneratorParameter]) -> tuple[int, dict[str, float]]:
    size_text, *pairs = arguments.split(",")
    size = int(_parse_value(SIZE, size_text))
    known = {setting.name: setting for setting in settings}
    given: dict[str, float] = {}
    for pair in filter(str.strip, pairs):
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"{pair!r} isn't name=value. Numbers take a decimal point and no commas.")
        key = require_choice("setting", key, known)
        if key in given:
            raise InputError(f"{key} is given twice.")
        given[key] = _parse_value(known[key], value)
    return size, {setting.name: setting.default for setting in settings} | given


def _parse_value(setting: GeneratorParameter, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not setting.allows(value):
        raise InputError(f"the {setting.name} must be {setting.rule}, not {text.strip()!r}.")
    return value
