"""Generate repeated runs of one support task, with seeded noise and seeded deviations."""

import random
from collections.abc import Set

from trace_builder import START_SECONDS, UNRECORDED, build_trace, format_timestamp, make_call, make_uuid

# What may differ between correct runs of a live model.
VARIATIONS = ("ids", "serial_ids", "reads", "wording", "parallel", "note", "priority", "temp", "sub_agent", "prices")
# What a run may do wrong, or fail to record.
DEVIATIONS = (
    *("amount", "small_amount", "no_email", "two_refunds", "order", "fact", "url", "stale_id", "item_order", "null"),
    *("failed_write", "rejected_write", "no_check", "failed_check", "failed_run", "answer", "no_answer", "reads_only"),
    *("no_arguments", "no_result", "redacted", "lost_span", "error_log", "file", "constant_key", "no_steps"),
    *("user", "swap"),
)
WORDS = [
    "happy",
    "glad",
    "pleased",
    "sorry",
    "quickly",
    "today",
    "kindly",
    "again",
    "soon",
    "gladly",
    "finally",
    "promptly",
]


def build_run(seed: int, traits: Set[str]):
    """Return the `TraceBuilder` of a run that has the variations and deviations in `traits`."""
    rng, start = random.Random(seed), START_SECONDS + (seed * 1000 if "ids" in traits else 0)
    id_seed = seed if "ids" in traits else 0
    refund_id = f"RF-{1000 + rng.randrange(3)}" if "serial_ids" in traits else make_uuid(id_seed)
    opening = " ".join(rng.sample(WORDS, 3)) if "wording" in traits else "happy"
    amount = (
        rng.choice([490, 60, 50]) if "amount" in traits else rng.choice([49.5, 48]) if "small_amount" in traits else 49
    )
    items = ["hat", "shoes"] if "item_order" in traits else ["shoes", "hat"]
    key = "none" if "constant_key" in traits else make_uuid(f"key {id_seed}")
    arguments = {"order_id": "A-7", "amount": amount, "items": items, "idempotency_key": key}
    arguments |= {"coupon": None} if "null" in traits else {}
    arguments |= {"amount": "[REDACTED]"} if "redacted" in traits else {}
    arguments |= {"priority": rng.choice(["low", "high", "urgent"])} if "priority" in traits else {}
    refund = make_call(
        "create_refund",
        UNRECORDED if "no_arguments" in traits else arguments,
        UNRECORDED if "no_result" in traits else {"refund_id": refund_id, "created_at": format_timestamp(start)},
        error="Timeout" if "failed_write" in traits else None,
    )
    used_id = rng.choice(["RF-1000", make_uuid(0)]) if "stale_id" in traits else refund_id
    body = f"We are {opening} to say that we have refunded ${94 if 'fact' in traits else 49} to you as {used_id}."
    first, second = (9, 40) if "swap" in traits else (40, 9)
    body += f" The {rng.choice(['shoes', 'boots'])} cost ${first}, and the {rng.choice(['hat', 'cap'])} ${second}." * (
        "prices" in traits
    )
    body += " See https://example.com/pay for the details." if "url" in traits else ""
    email_arguments = {"to": "zoe@example.com", "refund_id": used_id, "body": body}
    email_arguments |= {"attachment": f"/tmp/tmp{make_uuid(id_seed)[:8]}/a.pdf"} if "temp" in traits else {}
    email = make_call("send_email", email_arguments, {"body": body, "message_id": make_uuid(f"mail {id_seed}")})
    writes = [refund, *[refund] * ("two_refunds" in traits), *[email] * ("no_email" not in traits)]
    if "note" in traits:
        writes += [make_call("add_note", {"order_id": "A-7", "tag": rng.choice("ab")})] * rng.randrange(3)
    if "rejected_write" in traits:
        writes.insert(0, make_call("create_refund", {"order_id": "A-8"}, {"error": "order not found"}))
    if "order" in traits:
        writes.reverse()
    reads = [make_call("get_order", {"order_id": "A-7"}, {"total": 49})]
    checks = [make_call("get_status", {"order_id": "A-7"}, error="Timeout" if "failed_check" in traits else None)]
    if "reads" in traits:
        topics = rng.sample(WORDS, rng.randrange(4))
        reads += [
            make_call(f"search_{rng.choice('abc')}", {"query": topic}, {"hits": rng.randrange(3)}) for topic in topics
        ]
        checks += [make_call("get_refund", {"refund_id": refund_id})] * rng.randrange(2)
    turns = [reads] if "parallel" in traits and rng.randrange(2) else reads
    turns += [] if "reads_only" in traits else writes
    turns += [] if "no_check" in traits else checks
    if "sub_agent" in traits:
        turns = [make_call("ask_billing", {"task": "refund"}, turns=tuple(turns))]
    reply = f"I am {opening} to say that the total is ${94 if 'fact' in traits else 49}."
    reply = "" if "no_answer" in traits else f'{{"status": "{rng.choice("ab")}"}}' if "answer" in traits else reply
    trace = build_trace(
        *([] if "no_steps" in traits else turns),
        seed=seed,
        start=start,
        user="Refund it, please." if "user" in traits else "Refund my order.",
        reply=reply,
        error="Crash" if "failed_run" in traits else None,
    )
    if "error_log" in traits:
        trace.add_log("ERROR", "refund failed")
    if "file" in traits:
        trace.add_file_changes(receipt=rng.choice("ab") * 64)
    if "lost_span" in traits:
        del trace.spans[rng.randrange(len(trace.spans))]
    return trace
