"""A refund agent with no framework and no instrumentation. It works with any OpenAI-compatible API."""

import inspect
import json
import os
import urllib.request
import uuid

SYSTEM_PROMPT = "You are a support agent. Refund the price, but not the shipping. Then email the customer."


def get_order(order_id: str):
    return {"id": order_id, "price": 49.9, "shipping": 4.5, "customer": "ada@example.com"}


def get_refund_policy():
    return "Damaged goods are refunded within 30 days."


def issue_refund(order_id: str, amount: float):
    return {"refund_id": str(uuid.uuid4()), "status": "queued"}


def send_email(to: str, body: str):
    return {"status": "sent"}


TOOLS = {tool.__name__: tool for tool in (get_order, get_refund_policy, issue_refund, send_email)}


def describe_tool(tool):
    properties = {
        name: {"type": "number" if parameter.annotation is float else "string"}
        for name, parameter in inspect.signature(tool).parameters.items()
    }
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": parameters}}


def call_model(messages):
    body = {"model": "gpt-4o", "messages": messages, "tools": [describe_tool(tool) for tool in TOOLS.values()]}
    request = urllib.request.Request(
        os.environ["OPENAI_BASE_URL"].rstrip("/") + "/chat/completions",
        data=json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "Content-Type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)["choices"][0]["message"]
    except OSError as error:
        raise SystemExit(f"The model request failed: {error}") from None


def main():
    messages = [
        {"role": "system", "content": SYSTEM_PROMPT},
        {"role": "user", "content": "My kettle arrived broken. Please refund ord-1."},
    ]
    while (message := call_model(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(message["content"])


if __name__ == "__main__":
    main()
