import asyncio
import os
import sys

import mcp
import pytest

from otel_agent_diff import recording, replaying


async def run_client(effect_log, mode):
    server = [sys.executable, "-m", "replay.harness.mcp_server"]
    parameters = mcp.StdioServerParameters(
        command=sys.executable,
        args=["-m", "otel_agent_diff", "mcp", "--name", "tickets", "--", *(server if effect_log else ["missing"])],
        env={"PYTHONPATH": os.environ["PYTHONPATH"], "TICKET_EFFECT_LOG": str(effect_log)},
    )
    async with mcp.Client(parameters, mode=mode) as client:
        results = [await client.list_tools()]
        results += await asyncio.gather(*(client.call_tool("create_ticket", {"title": title}) for title in "aab"))
        results.append(await client.call_tool("close_ticket", {"ticket_id": "unknown", "amount": 1.0}))
    return [result.model_dump_json() for result in results]


@pytest.mark.usefixtures("provider")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_real_client_replays_without_the_server(tmp_path, mode):
    with recording(tmp_path / "run.jsonl"):
        expected = asyncio.run(run_client(tmp_path / "effects", mode))
    assert (tmp_path / "effects").read_text().split() == ["create_ticket"] * 3
    with replaying(tmp_path / "run.jsonl"):
        assert asyncio.run(run_client(None, mode)) == expected
