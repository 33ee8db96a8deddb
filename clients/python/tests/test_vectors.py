"""The rules that all clients share."""

import json
import random

import pytest
from conftest import VECTORS

from skillwatch._errors import error_line
from skillwatch._reports import Batch
from skillwatch._view import View
from skillwatch._wire import decode_key, encode_key


def cases(section):
    return pytest.mark.parametrize("case", VECTORS[section]["cases"], ids=lambda case: case["name"])


@cases("views")
def test_views(case):
    view, now = View(), 0
    for step in case["steps"]:
        kind, value = next(iter(step.items()))
        match kind:
            case "at_ms":
                now = value / 1000
            case "put":
                view.put(VECTORS["views"]["record"] | value)
            case "remove" | "node_left":
                getattr(view, kind)(value)
            case "heartbeat":
                view.heartbeat(value, now)
            case "begin_new_watch" | "drop_unconfirmed":
                getattr(view, kind)()
            case "expect_elections":
                view.expect_elections(now)
            case "report":
                view.note_outcome(value, step["outcome"])
            case "rank":
                assert view.rank(value, now) == step["expect"], step
            case "take_avoided":
                assert view.take_avoided(value) == step["expect"], step
            case "lookup":
                standing = view.lookup(value, now)
                assert {"status": standing.status, "routable": standing.routable} == step["expect"], step
            case "pick":
                assert view.pick(value, step["caller"], now) == step["expect"], step
            case "is_live":
                assert view.is_live(now) == value
            case _:
                assert (kind, view.skills()) == ("skills", value)


def test_rank_keeps_exactly_what_lookup_calls_routable():
    chance, view, names = random.Random(1), View(), list("abcdef")
    for now in range(3000):
        status = chance.choice(["normal", "unknown", "degraded", "faulty"])
        fields = {"skill": chance.choice(names), "status": status, "node": chance.choice("xy")}
        fields |= {"routable": chance.random() < 0.7, "trial": chance.choice([None, 1, 2])}
        view.put(fields | {"lifecycle": chance.choice(["active", "disabled"])})
        view.note_outcome(chance.choice(names), chance.choice(["ok", "error"]))
        if chance.random() < 0.1:
            view.heartbeat(chance.choice("xy"), now)
        assert sorted(view.rank(names, now)) == [name for name in names if view.lookup(name, now).routable]


def test_keys():
    for case in VECTORS["keys"]["cases"]:
        assert (encode_key(case["name"]), decode_key(case["key"])) == (case["key"], case["name"])
    assert [key for key in VECTORS["keys"]["invalid"] if decode_key(key) is not None] == []


def test_errors():
    for case in VECTORS["errors"]["cases"]:
        assert (error_line(case["text"]) or None) == case["expect"]


def sent(batch):
    messages = list(batch.take().messages("router"))
    assert all(len(message) <= VECTORS["floods"]["max_message_bytes"] for message in messages)
    reports = [json.loads(message) for message in messages]
    offered = {skill: count for report in reports for skill, count in report["offered"].items()}
    return [call for report in reports for call in report["calls"]], offered


def test_trace_ids():
    batch, ids = Batch(), VECTORS["trace_ids"]
    for number, trace_id in enumerate(ids["valid"] + ids["invalid"]):
        batch.add_call(str(number), "ok", 1, None, trace_id)
    assert [call["trace_id"] for call in sent(batch)[0] if "trace_id" in call] == ids["valid"]


@cases("batches")
def test_batches(case):
    batch = Batch()
    for call in case["calls"]:
        for _ in range(call.get("times", 1)):
            batch.add_call(call["skill"], call["outcome"], call["latency_ms"], call.get("error"), call.get("trace_id"))
    for skills in case["offers"]:
        batch.add_offers(skills)
    calls, offered = sent(batch)
    expected = [{key: value for key, value in call.items() if value is not None} for call in case["expect_calls"]]
    assert len(calls) == len(expected) and all(call in calls for call in expected)
    assert offered == case["expect_offered"]


@cases("turns")
def test_turns(case):
    batch = Batch()
    for skills in case["avoided"]:
        batch.add_avoided(skills)
    for skill in case["failed_over"]:
        batch.add_failed_over(skill)
    assert [json.loads(message) for message in batch.take().messages("router")] == case["expect"]


@cases("floods")
def test_floods(case):
    batch = Batch()
    for number in range(case["skills"]):
        skill = f"{number}{case['name_fill'] * case['name_times']}"
        batch.add_call(skill, "error", 5, case["error_fill"] * case["error_times"], None)
        batch.add_offers([skill])
    assert [len(part) for part in sent(batch)] == [case["expect_entries"]] * 2


def test_odd_values_do_not_spoil_a_batch():
    class UnprintableError(Exception):
        def __str__(self):
            raise RuntimeError

    batch = Batch()
    batch.add_call("a", "error", float("nan"), UnprintableError(), 7)
    batch.add_call("b", "error", float("inf"), "half \ud800", None)
    batch.add_call(None, "ok", -1, None, None)
    assert sent(batch)[0] == [
        {"skill": "a", "outcome": "error", "count": 1, "error": "UnprintableError"},
        {"skill": "b", "outcome": "error", "count": 1, "error": "half ?"},
    ]
