"""The large results and the long lists of tools with which the gateway's growth is measured."""

import base64
import json
import random
from collections.abc import Callable
from functools import cache

from rig import Json

WORDS = """account address agent alert archive asset branch budget build calendar campaign carrier channel claim
cluster comment contact contract coupon customer dashboard deal device document domain employee event expense
feature folder forecast group incident invoice issue label lead ledger licence meeting member message metric
note order package partner payment payroll permission pipeline policy product project quote receipt refund
region release report review role route schedule secret sensor shipment store supplier survey task team ticket
vehicle vendor warehouse webhook""".split()  # noqa: SIM905
VERBS = ["get", "list", "search", "count", "export", "compare", "describe", "summarize"]
ROW = {
    "type": "object",
    "required": ["id", "title", "owner"],
    "properties": {
        "id": {"type": "integer"},
        "title": {"type": "string"},
        "price": {"type": "number"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "owner": {"type": "object", "properties": {"name": {"type": "string"}, "active": {"type": "boolean"}}},
    },
}
ROWS = {"type": "array", "items": ROW}
ARGUMENTS = {"type": "object", "properties": {"shape": {"type": "string"}, "text": {"type": "string"}, "rows": ROWS}}
EXPORT_TOOLS: dict[str, Json] = {
    "export": {"inputSchema": ARGUMENTS},
    "export_typed": {"inputSchema": ARGUMENTS, "outputSchema": {"type": "object", "properties": {"rows": ROWS}}},
}


def sentence(dice: random.Random, words: int) -> str:
    return " ".join(dice.choices(WORDS, k=words)).capitalize() + "."


def rows(size: int) -> list[Json]:
    """Records that take about `size` bytes."""
    dice = random.Random(size)
    return [
        {
            "id": n,
            "title": sentence(dice, 5),
            "price": dice.randrange(100_000) / 100,
            "tags": dice.sample(WORDS, 2),
            "owner": {"name": dice.choice(["Zoë", "Ann", "Bo", "Kim"]), "active": n % 3 > 0},
        }
        for n in range(size // 180)
    ]


def prose(size: int) -> str:
    dice = random.Random(size)
    return "\n".join(f'{sentence(dice, 8)} It is "{n}", in C:\\shop.' for n in range(size // 95))


def as_text(*texts: str) -> Json:
    return {"content": [{"type": "text", "text": text} for text in texts]}


def nested(size: int) -> Json:
    page = {"edges": rows(size // 2), "pageInfo": {"hasNextPage": False}}
    return as_text(json.dumps({"data": {"viewer": {"shop": {"orders": page}}}}, indent=1))


def structured(size: int) -> Json:
    data = {"rows": rows(size // 2)}
    return as_text(json.dumps(data)) | {"structuredContent": data}


def image(size: int) -> Json:
    data = base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()
    return {"content": [{"type": "image", "mimeType": "image/png", "data": data}]}


SHAPES: dict[str, Callable[[int], Json]] = {
    "text": lambda size: as_text(prose(size)),
    "JSON in text": lambda size: as_text(json.dumps({"rows": rows(size), "total": size})),
    "deep JSON in text": nested,
    "a block for each row": lambda size: as_text(*map(json.dumps, rows(size * 7 // 8))),
    "structuredContent": structured,
    "an image": image,
}


@cache
def encoded(shape: str, size: int) -> bytes:
    return json.dumps(SHAPES[shape](size)).encode()


def export(shape: str = "text", size: int = 100, **_: object) -> bytes:
    """A result of about `size` bytes, as JSON."""
    return encoded(shape, size)


def varied_tools(count: int) -> list[Json]:
    """Tools of about 900 bytes, of which no two have the same schema."""
    dice = random.Random(count)

    def parameter() -> Json:
        kinds: list[Json] = [
            {"type": "string"},
            {"type": "string", "enum": dice.sample(WORDS, 4)},
            {"type": "integer", "minimum": 1, "maximum": 100},
            {"type": "array", "items": {"type": "string"}},
            {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        ]
        return dice.choice(kinds) | {"description": sentence(dice, 6)}

    def tool(n: int) -> Json:
        names = dice.sample(WORDS, 5)
        return {
            "name": f"{dice.choice(VERBS)}_{names[0]}_{n}",
            "description": f"{sentence(dice, 8)} {sentence(dice, 12)}",
            "inputSchema": {"type": "object", "required": names[:1], "properties": {it: parameter() for it in names}},
            "annotations": {"readOnlyHint": True},
        }

    return [tool(n) for n in range(count)]
