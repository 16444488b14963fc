"""The job in pydantic-evals, with a pydantic-ai agent for each prompt. It stores nothing."""

import asyncio
import json
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

JOB = json.loads(Path("job.json").read_text())


def case(line: str) -> Case:
    fields = json.loads(line)
    return Case(name=fields["id"], inputs=fields["input"], expected_output=fields["expected"])


async def passes(dataset: Dataset, agent: Agent) -> int:
    async def answer(text: str) -> str:
        return str((await agent.run(text)).output)

    report = await dataset.evaluate(answer, max_concurrency=JOB["in_flight"], progress=False)
    return sum(result.assertions["EqualsExpected"].value for result in report.cases)


async def main() -> None:
    cases = [case(line) for line in Path("cases.jsonl").read_text().splitlines()]
    dataset = Dataset(name="repairs", cases=cases, evaluators=[EqualsExpected()])
    model = OpenAIChatModel("mock", provider=OpenAIProvider(base_url=JOB["url"], api_key="unused"))
    agents = {arm: Agent(model, system_prompt=prompt) for arm, prompt in JOB["prompts"].items()}
    print(json.dumps({arm: await passes(dataset, agent) for arm, agent in agents.items()}))


asyncio.run(main())
