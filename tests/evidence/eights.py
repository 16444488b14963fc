"""A stand-in for TheEights: MCP on stdio. It logs each call, and refuses while `closed` exists."""

import json
import sys
from pathlib import Path


def call(name, arguments):
    with Path("calls.jsonl").open("a") as log:
        print(json.dumps({"tool": name, **arguments}), file=log)
    if name == "eights.identity.register_actor":
        return {"actor_id": "actor-7"}
    if Path("closed").exists():
        return {"error": "unknown rid"}
    return {"proposal_id": "prop-1", "status": "pending"}


for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        version, about = request["params"]["protocolVersion"], {"name": "eights", "version": "0"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    elif "id" in request:
        answer = call(request["params"]["name"], request["params"]["arguments"])
        content = [{"type": "text", "text": json.dumps(answer)}]
        result = {"content": content, "isError": "error" in answer}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
