"""A sweep reads an edge list as the job's command does."""

import pytest

from peermv import InputError
from peermv.experiments.running import Experiment
from peermv.experiments.study import read_study

RANKING = {"job": "pagerank", "networks": "lan"}


def measures(lab, edges, **changes):
    (lab.folder / "links.txt").write_text(edges)
    lab.write("", matrices="links.txt", methods="contiguous", peers=2, seeds=1, **changes)
    experiment = Experiment(read_study(lab.file))
    (task,) = experiment.tasks
    return experiment._workbench.run(task.sweep, task.cell).measures


@pytest.mark.parametrize(("base", "rows"), [(None, 3), (0, 4), (1, 3)])
def test_base_says_where_the_ids_start(lab, base, rows):
    assert measures(lab, "1 2\n2 3\n3 1\n", base=base)["rows"] == rows


def test_pagerank_has_only_the_nodes_that_occur(lab):
    assert measures(lab, "10 20\n20 700\n700 10\n700 20\n", **RANKING)["rows"] == 3


def test_pagerank_can_leave_out_the_weights(lab):
    # Without weights every node is alike, so the even start is the answer.
    edges = "".join(f"{i} {j} {1 + i * j}\n" for i in range(4) for j in range(4) if i != j)
    assert measures(lab, edges, weighted=False, **RANKING)["iterations"] <= 2
    assert measures(lab, edges, **RANKING)["iterations"] > 5


def test_another_base_is_refused(lab):
    with pytest.raises(InputError, match="'base'"):
        measures(lab, "1 2\n", base=2)


def test_pagerank_follows_a_personalization_and_its_changes(lab):
    ring, prints, steps = "10 20\n20 700\n700 10\n", [], []
    for weights in ("10 1\n20 1\n700 1\n", "700 1\n"):
        (lab.folder / "seeds.txt").write_text(weights)
        steps.append(measures(lab, ring, personalization="seeds.txt", **RANKING)["iterations"])
        experiment = Experiment(read_study(lab.file))
        prints.append(experiment._fingerprint(experiment.tasks[0].sweep, experiment.tasks[0].cell))
    assert steps[0] <= 2 < steps[1] and prints[0] != prints[1]
    with pytest.raises(InputError, match=r"'personalization'.*no file"):
        measures(lab, ring, personalization="absent.txt", **RANKING)
