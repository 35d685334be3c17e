"""Build runs with kept attributes and evaluation events."""

from trace_builder import build_trace, encode_attributes, make_call

EVALUATION_EVENT = "gen_ai.evaluation.result"
EXPLANATION = "Jane Doe was refunded twice"


def build_run(seed=0, amount=5, **options):
    return build_trace(make_call("issue_refund", {"amount": amount}), seed=seed, **options)


def build_evaluation_fields(name="correctness", label=None, value=None, response_id=None):
    fields = {"name": name, "score.label": label, "score.value": value, "explanation": EXPLANATION}
    fields = {f"gen_ai.evaluation.{key}": item for key, item in fields.items()} | {"gen_ai.response.id": response_id}
    return {key: item for key, item in fields.items() if item is not None}


def build_evaluation_log(trace_id="", span_id="", **fields):
    attributes = encode_attributes(build_evaluation_fields(**fields))
    return {"eventName": EVALUATION_EVENT, "traceId": trace_id, "spanId": span_id, "attributes": attributes}


def add_score_event(run, **fields):
    event = {"name": EVALUATION_EVENT, "attributes": encode_attributes(build_evaluation_fields(**fields))}
    run.spans[0].setdefault("events", []).append(event)
    return run


def add_attributes(run, attributes, span_index=0):
    run.spans[span_index]["attributes"] += encode_attributes(attributes)
    return run
