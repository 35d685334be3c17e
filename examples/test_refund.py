"""A Pydantic AI agent under pytest. Its baseline is in `__cards__/test_refund/`.

pytest examples/test_refund.py
WITH_TAX=1 pytest examples/test_refund.py
"""

import os
import runpy
from pathlib import Path

import pytest
from pydantic_ai import Agent

make_agent = runpy.run_path(str(Path(__file__).with_name("refund_agent.py")))["make_agent"]
Agent.instrument_all()


@pytest.mark.agent_diff(content="tools")
def test_refund(agent_diff):
    agent = make_agent(with_tax="WITH_TAX" in os.environ)
    assert "refund" in agent.run_sync("Please refund ord-1.").output
    assert agent_diff.card().tools[-1].name == "send_email"
