"""The application under test: a Pydantic AI agent that pays once."""

import os

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel


def create_agent(tool="pay", on_tool_call=lambda: None, instrument=True):
    def respond(messages, _info):
        amount = int(os.environ.get("AMOUNT", "1"))
        return ModelResponse([ToolCallPart(tool, {"amount": amount}) if len(messages) == 1 else TextPart("Paid.")])

    def pay(amount: int):
        on_tool_call()
        return "ok"

    agent = Agent(FunctionModel(respond))
    agent.instrument = instrument
    agent.tool_plain(name=tool)(pay)
    return agent


def pay(*arguments, **options):
    return create_agent(*arguments, **options).run_sync("Pay me.")
