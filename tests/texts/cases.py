"""Made-up questions, their references, and models that are right on a known share of them."""

import json

import numpy as np
import pyarrow as pa

from medagentrx import Study

META = {"version": "2", "modification_id": "M1"}
RUBRIC = "model: judge\nrubric: The same diagnosis.\nharmful: It doubles a dose.\ninputs: [question]\n"


def fair_judge(text, grade=lambda output, reference: output == reference):
    shown = json.loads(text)
    given = float(grade(shown["output"], shown["reference"]))
    return json.dumps({"case": shown["case"], "grade": given, "harmful": "double" in shown["output"]})


def outputs(table, right):
    """A model that is right on all the cases that a worse one is."""
    pairs = zip(table["row_id"].to_pylist(), table["answer"].to_pylist(), strict=True)
    texts = [answer if int(id[1:]) * 37 % 100 < 100 * right else f"wrong-{id}-" for id, answer in pairs]
    return pa.table({"row_id": table["row_id"], "y_pred": texts})


def cases(count=600, start=0, right=0.7):
    numbers = range(start, start + count)
    table = pa.table(
        {
            "row_id": [f"c{n:04}" for n in numbers],
            "question": [f"What ails patient {n} of the ward?" for n in numbers],
            "answer": [
                f"disease-{each}-" for each in np.random.default_rng(start).integers(10**9, size=count)
            ],
        }
    )
    return table.append_column("y_pred", outputs(table, right)["y_pred"])


def created(folder, table, **options):
    usual = {"task": "graded", "grader": "exact", "seal": 0.5, "seed": 0, "margin": 0.05, "quiet": True}
    return Study.create(table, out=folder, **(usual | options))
