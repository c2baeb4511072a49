"""`--detach`, and printing what comes of a detached job."""

import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import peermv
from peermv.cli import findings, running
from peermv.cli.options import JobFlags, fragment_count
from peermv.cli.output import print_json, say
from peermv.cli.ranks import Nodes, check_room_for_ranks, top_nodes, write_ranks
from peermv.client.input_files import role_of_file, roles_by_digest
from peermv.drivers.kinds import KINDS
from peermv.errors import InputError, JobError
from peermv.matrices import write_vectors


def detach(
    job: JobFlags, kind: str, A: Any, products: int, notes: dict[str, Any] | None = None, /, **arguments: Any
) -> None:
    """Submit the job and print its id. A simulated network ends with the command, which so waits for it."""
    as_given = "method", "format", "exchange", "seed", "patience", "checkpoint_interval"
    arguments |= {name: getattr(job, name) for name in as_given}
    arguments |= {"fragments": fragment_count(job.fragments), "products": max(products, 1)}
    inputs = roles_by_digest((use.role, use.path) for use in job.inputs)
    # What a user's own method prints must not spoil the id.
    with redirect_stdout(sys.stderr), running.connect(job) as net:
        handle = net._submit(kind, A, arguments, (notes or {}) | {"inputs": inputs})
        outcome = handle._collect(None) if job.simulate else None
    if outcome is not None:
        present(handle, outcome, job)
    elif job.json:
        print_json({"job": handle.id, "copies": handle.copies})
    else:
        print(handle.id)
        where = shlex.join(
            ["--join", job.join or "", *(["--token-file", str(job.token_file)] * bool(job.token_file))]
        )
        say(f"It is safe to leave. To fetch the result:  peermv result {handle.id} {where} --out FILE")


def present(
    handle: "peermv.DetachedJob", outcome: dict[str, Any], job: JobFlags, left: Path | None = None
) -> None:
    """Write the result and print the report, as the job's own command would have."""
    kind, result, notes = handle.kind, outcome["result"], outcome["notes"]
    for option, path in ("--out", job.out), ("--left", left):
        if path and (role := role_of_file(path, notes.get("inputs", {}))):
            raise InputError(
                f"{option} would overwrite the job's input {path} ({role}). Give {option} another name."
            )
    if left and kind != "svd":
        raise InputError(f"--left is for the vectors of an svd, and job {handle.id} is of kind {kind}.")
    if left:
        write_vectors(left, result["left"])
    answer, found, write = result[KINDS[kind].answer], dict[str, object](), write_vectors
    if kind == "multiply":
        found = findings.of_product(answer)
    elif kind == "eigen" and not job.json:
        found = findings.of_eigenpairs(result["values"], result["residuals"], result["errors"])
    elif kind == "svd" and not job.json:
        found = findings.of_triplets(result["values"], result["residuals"])
    elif kind == "pagerank":
        if not result["converged"]:
            raise JobError(f"PageRank didn't converge: {result['reason']}")
        nodes = Nodes(notes.get("nodes"), notes.get("base"))
        if job.out:
            check_room_for_ranks(job.out, nodes)
        found, write = top_nodes(nodes, answer, as_json=job.json), partial(write_ranks, nodes)
    elif kind == "run" and job.out:
        if not hasattr(answer.get("x"), "shape"):
            raise InputError(
                f"The state of job {handle.id} has no array x to write. Use net.job(id).result()."
            )
        answer = answer["x"]
    if job.out:
        write(job.out, answer)
    if not job.json:
        found |= {"job": handle.id} | {
            name: count for name in ["takeovers"] if (count := outcome["report"][name])
        }
    running.print_report(outcome["report"], job, found)
