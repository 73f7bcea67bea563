"""GEPA tunes a prompt on its own cases, takes a look at its best few, and a formal check decides.

    python -m examples.tune_prompt --out DIR --endpoint http://127.0.0.1:8080/v1 --model NAME

The cases are made-up notes, each with a question whose answer is yes, no or maybe. `--cases` takes a table of
your own instead, with the columns row_id, context, question and answer. The server must take a
`response_format` whose schema is a list of words, as llama.cpp's does. The guard's answers never feed the
optimiser, so it cannot fit the locked cases.
"""

import argparse
import os
import shlex
from pathlib import Path

import gepa
import numpy as np
import pandas as pd
import yaml

from examples.three_years import FAILED, PASSED, WAITING, medagentrx
from medagentrx.guard import Guard

FIRST = "Answer yes, no or maybe."
LOOKS = 3
FINDINGS = ("chest pain", "a fever", "a cough", "nausea", "dizziness", "a rash", "back pain", "a headache")
PHRASES = {
    "yes": ("Reports {}.", "Has had {} since Monday.", "Came in with {}."),
    "no": ("Denies {}.", "Has not had {}.", "A sister has {}, but the patient does not."),
    "maybe": ("Is unsure about {}.", "May have had {}.", "Could not say whether there was {}."),
}
REFLECTION = """An assistant was given this instruction:
<curr_param>

These are some of its answers, with feedback:
<side_info>

Write a better instruction, in one or two sentences."""


def made_up(rng, count):
    rows = []
    for number in range(count):
        findings, answers = rng.choice(FINDINGS, 3, replace=False), rng.choice([*PHRASES], 3)
        said = [rng.choice(PHRASES[a]).format(f) for f, a in zip(findings, answers, strict=True)]
        note = " ".join([f"Aged {rng.integers(18, 95)}.", *rng.permutation(said)])
        rows.append((f"case-{number}", note, f"Does the patient have {findings[0]}?", answers[0]))
    return pd.DataFrame(rows, columns=["row_id", "context", "question", "answer"])


def prompt_with(instruction, model):
    literal = instruction.replace("{", "{{").replace("}", "}}")
    schema = {"name": "answer", "schema": {"type": "string", "enum": [*PHRASES]}}
    return {
        "model": model,
        "messages": [{"role": "user", "content": "{context}\n\n{question} " + literal}],
        "temperature": 0,
        "response_format": {"type": "json_schema", "json_schema": schema},
    }


class Adapter(gepa.GEPAAdapter):
    """Asks the endpoint about the agent's own cases, just as the guard will about the locked ones."""

    def __init__(self, client, model):
        self.client, self.model = client, model

    def answer(self, instruction, case):
        prompt = prompt_with(instruction, self.model)
        messages = [{**each, "content": each["content"].format(**case)} for each in prompt["messages"]]
        reply = self.client.chat.completions.create(**prompt | {"messages": messages})
        return (reply.choices[0].message.content or "").strip().strip('"')

    def evaluate(self, batch, candidate, capture_traces=False):
        traces = [(case, self.answer(candidate["instruction"], case)) for case in batch]
        scores = [float(output == case["answer"]) for case, output in traces]
        return gepa.EvaluationBatch([output for _, output in traces], scores, traces)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        told = [
            {"Question": case["question"], "Answer": output, "Feedback": f"It should be {case['answer']}."}
            for case, output in eval_batch.trajectories
        ]
        return {"instruction": told}

    def reflect(self, text):
        messages = [{"role": "user", "content": text}]
        reply = self.client.chat.completions.create(model=self.model, messages=messages, max_tokens=60)
        return reply.choices[0].message.content or ""


def tuned(own, options):
    """Each instruction that GEPA kept, with its share of right answers, from the worst to the best."""
    from openai import OpenAI

    client = OpenAI(base_url=options.endpoint, api_key=os.environ.get("MEDAGENTRX_API_KEY", "none"))
    adapter, cases = Adapter(client, options.model), own.to_dict("records")
    found = gepa.optimize(
        {"instruction": FIRST},
        trainset=cases[::2],
        valset=cases[1::2],
        adapter=adapter,
        reflection_lm=adapter.reflect,
        reflection_prompt_template=REFLECTION,
        acceptance_criterion="improvement_or_equal",
        max_metric_calls=options.calls,
        seed=options.seed,
    )
    print(f"The first instruction gets {found.val_aggregate_scores[0]:.0%} of the agent's own cases right.")
    scored = zip(found.val_aggregate_scores, found.candidates, strict=True)
    return sorted(
        {each["instruction"]: score for score, each in scored if each["instruction"] != FIRST}.items(),
        key=lambda each: each[1],
    )


def save(version, instruction, model):
    Path(f"{version}.prompt.yaml").write_text(yaml.safe_dump(prompt_with(instruction, model)))
    Path(f"{version}.yaml").write_text(f"version: {version}\nmodification_id: M1\n")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a new folder, in which the commands run")
    parser.add_argument("--endpoint", required=True)
    parser.add_argument("--model", required=True, help="its name at the endpoint")
    parser.add_argument("--cases", type=Path)
    parser.add_argument("--own", type=int, default=60, help="how many of the cases are the agent's")
    parser.add_argument("--calls", type=int, default=300, help="the optimiser's budget")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error("give --out a new folder: a ledger's looks, once spent, stay spent")
    cases = pd.read_csv(options.cases) if options.cases else made_up(np.random.default_rng(options.seed), 660)
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(options.out)
    cases[options.own :].to_csv("cases.csv", index=False)
    save("v1", FIRST, options.model)
    medagentrx(
        "init cases.csv --task graded --y-true answer --grader choice --inputs question,context "
        f"--current-model v1.prompt.yaml --endpoint {shlex.quote(options.endpoint)} --seed {options.seed}"
    )

    guard, chosen, passed = Guard("change-plan.yaml"), None, False
    for number, (instruction, score) in enumerate(tuned(cases[: options.own], options)[-LOOKS:], 2):
        save(version := f"v{number}", instruction, options.model)
        decision = guard.submit(model=f"{version}.prompt.yaml", model_meta=f"{version}.yaml")
        print(f"{version} gets {score:.0%} of the agent's own cases right. {decision.reason}")
        if decision.allowed or not passed:
            chosen, passed = version, decision.allowed
    if chosen is None:
        print("The optimiser found no other instruction. Give it more `--calls`.")
        return

    check = f"check --model {chosen}.prompt.yaml --model-meta {chosen}.yaml --out release"
    if (verdict := medagentrx(check, (PASSED, WAITING, FAILED))) == WAITING:
        medagentrx('approve --by "Clinical lead" --reason "Read where the two differ." --out release')
    if verdict != FAILED:
        medagentrx(
            f"model verify {chosen}.prompt.yaml --certificate release/certificate.json "
            "--public-key public-key.txt"
        )
    medagentrx("ledger replay ledger.jsonl")


if __name__ == "__main__":
    main()
