"""The least that the job can cost: the calls and a comparison, with nothing kept."""

import asyncio
import json
from itertools import product
from pathlib import Path

from aiohttp import ClientSession

JOB = json.loads(Path("job.json").read_text())
CASES = map(json.loads, Path("cases.jsonl").read_text().splitlines())

calls = product(JOB["prompts"], CASES)
passes = dict.fromkeys(JOB["prompts"], 0)


async def ask(session: ClientSession, prompt: str, text: str) -> str:
    chat = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    request = {"model": "mock", "messages": chat}
    async with session.post(JOB["url"] + "/chat/completions", json=request) as response:
        [choice] = json.loads(await response.read())["choices"]
    return str(choice["message"]["content"])


async def drain(session: ClientSession) -> None:
    for arm, case in calls:
        answer = await ask(session, JOB["prompts"][arm], case["input"])
        passes[arm] += answer == case["expected"]


async def main() -> None:
    async with ClientSession() as session, asyncio.TaskGroup() as lanes:
        for _ in range(JOB["in_flight"]):
            lanes.create_task(drain(session))


asyncio.run(main())
print(json.dumps(passes))
