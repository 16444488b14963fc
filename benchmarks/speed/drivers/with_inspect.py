"""The job in Inspect: a task for each prompt, with its usual logs."""

import json
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample, json_dataset
from inspect_ai.model import get_model
from inspect_ai.scorer import match
from inspect_ai.solver import generate, system_message

JOB = json.loads(Path("job.json").read_text())


def sample(case: dict[str, str]) -> Sample:
    return Sample(id=case["id"], input=case["input"], target=case["expected"])


def passes(arm: str) -> int:
    solver = [system_message(JOB["prompts"][arm]), generate()]
    task = inspect_ai.Task(dataset, solver=solver, scorer=match("exact"), name=arm)
    [log] = inspect_ai.eval(task, model=model, max_connections=JOB["in_flight"], display="none")
    [score] = log.results.scores
    return round(float(score.metrics["accuracy"].value * log.results.completed_samples))


dataset = json_dataset("cases.jsonl", sample)
model = get_model("openai-api/local/mock", base_url=JOB["url"], api_key="unused")
print(json.dumps({arm: passes(arm) for arm in JOB["prompts"]}))
