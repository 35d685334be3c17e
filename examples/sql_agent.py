"""A billing agent that refunds an invoice through SQL on a SQLite database. It runs offline, without a model.

    python examples/sql_agent.py baseline cards/baseline
    python examples/sql_agent.py other-sql cards/other-sql
    python examples/sql_agent.py regression cards/regression
    otel-agent-diff --gate state cards/baseline cards/other-sql
    otel-agent-diff --gate state cards/baseline cards/regression

`other-sql` reaches the rows of the baseline by other statements. `regression` refunds all invoices of the customer.
"""

import json
import sqlite3
import sys
from contextlib import closing

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_agent_diff import FileCardExporter, RunCardProcessor, run, watch_state

SCHEMA = """
create table invoices (id integer primary key, customer text, amount real, status text);
create table refunds (
    id text primary key default (lower(hex(randomblob(16)))),
    invoice_id integer references invoices,
    amount real,
    created_at text default current_timestamp
);
insert into invoices values (1, 'Ada', 120, 'paid'), (2, 'Ada', 49, 'paid'), (3, 'Grace', 80, 'open');
"""
STATEMENTS = {
    "baseline": [
        "select id, amount from invoices where customer = 'Ada'",
        "insert into refunds (invoice_id, amount) values (2, 49)",
        "update invoices set status = 'refunded' where id = 2",
    ],
    "other-sql": [
        "update invoices set status = 'refunded' where customer = 'Ada' and amount = 49",
        "insert into refunds (invoice_id, amount) select id, amount from invoices where status = 'refunded'",
    ],
    "regression": [
        "update invoices set status = 'refunded' where customer = 'Ada'",
        "insert into refunds (invoice_id, amount) select id, amount from invoices where status = 'refunded'",
    ],
}

tracer = trace.get_tracer("sql-agent")


def run_sql(database, query):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "run_sql",
        "gen_ai.tool.call.arguments": json.dumps({"query": query}),
    }
    with tracer.start_as_current_span("execute_tool run_sql", attributes=attributes) as span:
        span.set_attribute("gen_ai.tool.call.result", json.dumps(database.execute(query).fetchall()))


def run_agent(database, statements):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "billing"}
    with tracer.start_as_current_span("invoke_agent billing", attributes=attributes):
        for statement in statements:
            run_sql(database, statement)


def main(version, output_directory):
    provider = TracerProvider()
    provider.add_span_processor(RunCardProcessor(FileCardExporter(output_directory), content="tools"))
    trace.set_tracer_provider(provider)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SCHEMA)
        with (
            run("refund-49"),
            watch_state("invoices", lambda: database.execute("select * from invoices")),
            watch_state("refunds", lambda: database.execute("select * from refunds")),
        ):
            run_agent(database, STATEMENTS[version])


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in STATEMENTS:
        sys.exit(f"usage: sql_agent.py {'|'.join(STATEMENTS)} CARDS_DIR")
    main(*sys.argv[1:])
