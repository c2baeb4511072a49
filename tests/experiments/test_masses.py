"""A sweep of eigenproblems with mass matrices, guesses and modes."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import peermv
from peermv import InputError
from peermv.experiments.cells import FAILED, OK
from peermv.experiments.running import Experiment
from peermv.experiments.study import read_study

GRIDS = ["poisson2d:4", "poisson2d:5"]


def experiment(lab, mass, weight=2.0):
    scipy.io.mmwrite(lab.folder / "m16.mtx", weight * sp.eye_array(16))
    lab.write(
        "", job="eigen", matrices=GRIDS, mass=mass, methods="contiguous", networks="lan", peers=2, seeds=1
    )
    return Experiment(read_study(lab.file))


@pytest.mark.parametrize(
    ("mass", "statuses"), [("m16.mtx", [OK, FAILED]), (["m16.mtx", "diffusion2d:5"], [OK, OK])]
)
def test_each_matrix_gets_its_mass(lab, mass, statuses):
    planned = experiment(lab, mass)
    assert [planned._workbench.run(task.sweep, task.cell).status for task in planned.tasks] == statuses


def test_other_masses_make_other_cells(lab):
    light, heavy = (
        [one.fingerprint for one in experiment(lab, ["m16.mtx", "poisson2d:5"], weight).tasks]
        for weight in (1.0, 2.0)
    )
    assert light[0] != heavy[0] and light[1] == heavy[1]


@pytest.mark.parametrize(("mass", "words"), [(["m16.mtx"], "one for each"), ("gone.mtx", "no file")])
def test_a_bad_entry_is_refused(lab, mass, words):
    with pytest.raises(InputError, match=f"'mass'.*{words}"):
        experiment(lab, mass)


def outcome_of(lab, **keys):
    lab.write("", matrices="poisson2d:30", methods="contiguous", networks="lan", peers=2, seeds=1, **keys)
    planned = Experiment(read_study(lab.file))
    [task] = planned.tasks
    return planned._workbench.run(task.sweep, task.cell)


def test_a_good_guess_or_a_loose_tolerance_saves_iterations(lab):
    top = np.linalg.eigh(peermv.load("poisson2d:30").toarray())[1][:, -1]
    np.save(lab.folder / "top.npy", top)
    plain, guessed, loose = (
        outcome_of(lab, job="eigen", k=1, **keys) for keys in ({}, {"v0": "top.npy"}, {"rtol": 1e-3})
    )
    assert plain.status == guessed.status == loose.status == OK
    assert max(guessed.measures["iterations"], loose.measures["iterations"]) < plain.measures["iterations"]


@pytest.mark.parametrize("job", ["solve", "eigen"])
def test_modes_reach_the_job(lab, job):
    np.save(lab.folder / "short.npy", np.ones((7, 2)))
    np.save(lab.folder / "ones.npy", np.ones((900, 1)))
    assert outcome_of(lab, job=job, modes="ones.npy").status == OK
    assert "900" in outcome_of(lab, job=job, modes="short.npy").reason
