"""A refund agent without a framework or instrumentation. Its tools generate a new refund id in every run.

refund.recording.jsonl holds one run, with a scripted model. Replaying it needs no model and no API key:

otel-agent-diff replay examples/refund.recording.jsonl --live-tools -- python examples/http_agent.py
otel-agent-diff replay examples/refund.recording.jsonl --live-tools -- python examples/http_agent.py --with-tax
"""

import inspect
import json
import os
import sys
import uuid

import httpx2

refund_ids = set()


def get_order(order_id: str):
    return {"id": order_id, "total": 59.88 if "--with-tax" in sys.argv else 49.9}


def issue_refund(order_id: str, amount: float):
    refund_ids.add(refund_id := str(uuid.uuid4()))
    return {"refund_id": refund_id, "status": "queued"}


def send_email(refund_id: str):
    return {"status": "sent" if refund_id in refund_ids else "unknown refund_id"}


TOOLS = {tool.__name__: tool for tool in (get_order, issue_refund, send_email)}


def describe_tool(tool):
    properties = {
        name: {"type": "number" if parameter.annotation is float else "string"}
        for name, parameter in inspect.signature(tool).parameters.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}


def main():
    client = httpx2.Client(
        base_url=os.environ["OPENAI_BASE_URL"],
        headers={"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
        timeout=60,
    )
    messages = [
        {"role": "system", "content": "You are a support agent."},
        {"role": "user", "content": "Please refund ord-1."},
    ]
    body = {"model": "gpt-4o", "messages": messages, "tools": [describe_tool(tool) for tool in TOOLS.values()]}
    while True:
        response = client.post("/chat/completions", json=body)
        if response.is_error:
            sys.exit(f"The model request failed: {response.json()['error']['message']}")
        messages.append(message := response.json()["choices"][0]["message"])
        if not message.get("tool_calls"):
            print(message["content"])
            return
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})


if __name__ == "__main__":
    main()
