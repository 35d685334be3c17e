"""A scripted stand-in for a model provider, so that the tutorial runs offline.

`eval "$(python stub_model.py)"` starts it in the background on a free loopback port, and exports its URL. Like a real
model, it obeys the system prompt, and varies its lookups and its wording from one conversation to the next.
"""

import json
import os
import signal
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

LIFETIME_SECONDS = 4 * 3600
EMAIL_TEMPLATES = (
    "We have refunded ${amount:.2f} for order ord-1. Sorry about the kettle.",
    "Your refund of ${amount:.2f} for order ord-1 is on its way.",
    "We are sorry that order ord-1 arrived broken. You will get ${amount:.2f} back.",
)


def select_next_call(messages, conversation_number):
    """Return the name and arguments of the next tool call, or None if the task is complete."""
    names = [call["function"]["name"] for message in messages for call in message.get("tool_calls", ())]
    contents = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    results = dict(zip(names, contents, strict=True))
    if "get_order" not in results:
        return "get_order", {"order_id": "ord-1"}
    if conversation_number % 2 and "get_refund_policy" not in results:
        return "get_refund_policy", {}
    order = results["get_order"]
    amount = round(order["price"] + (0 if "not the shipping" in messages[0]["content"] else order["shipping"]), 2)
    if "issue_refund" not in results:
        return "issue_refund", {"order_id": "ord-1", "amount": amount}
    if "send_email" not in results:
        template = EMAIL_TEMPLATES[conversation_number % len(EMAIL_TEMPLATES)]
        return "send_email", {"to": order["customer"], "body": template.format(amount=amount)}
    return None


class CompletionHandler(BaseHTTPRequestHandler):
    conversation_count = 0

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["messages"][-1]["role"] == "user":
            CompletionHandler.conversation_count += 1
        message = {"role": "assistant", "content": "Your refund is on its way."}
        if call := select_next_call(request["messages"], self.conversation_count):
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            tool_call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [tool_call]}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        body = json.dumps({"object": "chat.completion", "model": request["model"], "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        """Suppress the access log."""


def main():
    server = HTTPServer(("127.0.0.1", 0), CompletionHandler)
    if process_id := os.fork():
        base_url = f"http://127.0.0.1:{server.server_port}/v1"
        print(f"export OPENAI_BASE_URL={base_url} OPENAI_API_KEY=placeholder STUB_MODEL_PID={process_id}")
        return
    os.close(1)  # The shell's $(...) waits until stdout is closed.
    signal.alarm(LIFETIME_SECONDS)  # Exit after this timeout if the user does not stop the server.
    server.serve_forever()


if __name__ == "__main__":
    main()
