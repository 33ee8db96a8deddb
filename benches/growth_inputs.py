"""The configs that `growth.py` times: many shapes of each kind of source, at any size, from a fixed seed."""

import json
import random
import sys
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from rig import SCHEMA, Json

SERVER = [sys.executable, "-S", "-B", str(Path(__file__).resolve().with_name("growth_server.py"))]
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprtvz" for vowel in "aeiou"]
WORDS = ["".join(random.Random(n).choices(SYLLABLES, k=3)) for n in range(3000)]
FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))

# Takes a folder, a count and the URL of the skills. It writes its files, and gives the config's keys.
Shape = Callable[[Path, int, str], Json]


def prose(n: int, words: int) -> str:
    """A description whose words are as unevenly frequent as those of a language."""
    return "Returns the " + " ".join(random.Random(n).choices(WORDS, cum_weights=FREQUENCIES, k=words)) + "."


def own_schema(n: int) -> Json:
    """A schema that no other skill has, and that asks for nothing."""
    fields = {
        f"{WORDS[(n + k) % len(WORDS)]}_{k}": {"type": "string", "description": prose(n + k, 6)} for k in range(4)
    }
    return {"type": "object", "properties": fields | {f"limit_{n}": {"type": "integer", "minimum": 1}}}


def manifest(n: int, base: str) -> Json:
    call = {"http": {"url": f"{base}/{n}", "method": "GET"}}
    return {"name": f"s{n}", "description": prose(n, 12), "call": call, "output_schema": SCHEMA}


def as_yaml(value: object, indent: str = "") -> str:
    if not isinstance(value, dict) or not value:
        return f" {json.dumps(value)}\n"
    return "\n" + "".join(f"{indent}{key}:{as_yaml(inner, indent + '  ')}" for key, inner in value.items())


def write(path: Path, content: object) -> None:
    """Replaces the file in one step, as a daemon may be reading it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_text(content if isinstance(content, str) else json.dumps(content))
    path.with_name(".new").replace(path)


def probe_file(extra: Callable[[int, str], Json] = lambda _n, _base: {}) -> Shape:
    """One JSON file, in which each manifest also has the keys that `extra` gives."""

    def shape(folder: Path, count: int, base: str) -> Json:
        write(folder / "probes/all.json", [manifest(n, base) | extra(n, base) for n in range(count)])
        return {}

    return shape


def yaml_file(folder: Path, count: int, base: str) -> Json:
    write(folder / "probes/all.yaml", "---".join(as_yaml(manifest(n, base)) for n in range(count)))
    return {}


def yaml_files(folder: Path, count: int, base: str) -> Json:
    for n in range(count):
        write(folder / f"probes/team{n % 20}/s{n}.yaml", as_yaml(manifest(n, base)))
    return {}


def fingerprint_files(folder: Path, count: int, base: str) -> Json:
    fingerprint = {"input": {}, "expected_output_hash": "sha256:" + "0" * 64}
    write(folder / "probes/hashes.json", [{"skill": f"s{n}", "fingerprint": fingerprint} for n in range(count)])
    return probe_file()(folder, count, base)


def workflows(folder: Path, count: int, base: str) -> Json:
    chains = [
        {"workflow": f"w{n}", "steps": [{"id": f"step{k}", "skill": f"s{n + k}"} for k in range(2)]}
        for n in range(0, count, 10)
    ]
    write(folder / "probes/workflows.json", chains)
    return probe_file()(folder, count, base)


def with_secret(n: int, base: str) -> Json:
    key = random.Random(n).randbytes(16).hex()
    return {"call": {"http": {"url": f"{base}/{n}", "method": "GET", "headers": {"X-Api-Key": key}}}}


def tool_name(n: int, verb: str) -> str:
    return f"{verb}_{WORDS[n % len(WORDS)]}_{n}"


def tools(count: int, is_strict: bool = False, verb: str = "get") -> list[Json]:
    """MCP tools that only read. `is_strict` breaks the callers of each, and another `verb` renames each."""
    return [
        {
            "name": tool_name(n, verb),
            "description": prose(n, 20),
            "inputSchema": own_schema(n) | {"required": [f"limit_{n}"] if is_strict else []},
            "annotations": {"readOnlyHint": True},
        }
        for n in range(count)
    ]


def openapi_document(count: int, base: str, is_strict: bool = False, verb: str = "get") -> Json:
    """An API whose answers refer to a tenth as many shared schemas, each of which refers to one more."""
    schemas: Json = {f"Thing{n}": own_schema(n) for n in range(count // 10 + 1)} | {"Order": SCHEMA}
    for n in range(count // 10 + 1):
        schemas[f"Thing{n}"]["properties"]["order"] = {"$ref": "#/components/schemas/Order"}

    def operation(n: int) -> Json:
        answer = {"application/json": {"schema": {"$ref": f"#/components/schemas/Thing{n // 10}"}}}
        return {
            "operationId": tool_name(n, verb),
            "summary": prose(n, 20),
            "parameters": [{"name": f"limit_{n}", "in": "query", "required": is_strict, "schema": {"type": "integer"}}],
            "responses": {"200": {"description": "It.", "content": answer}},
        }

    return {
        "openapi": "3.0.3",
        "info": {"title": "Shop", "version": "1"},
        "servers": [{"url": base}],
        "paths": {f"/things/{n}": {"get": operation(n)} for n in range(count)},
        "components": {"schemas": schemas},
    }


def openapi(folder: Path, count: int, base: str) -> Json:
    write(folder / "api.json", openapi_document(count, base))
    return {"sources": {"big": {"openapi": "api.json"}}}


def openapi_yaml(folder: Path, count: int, base: str) -> Json:
    write(folder / "api.yaml", as_yaml(openapi_document(count, base)))
    return {"sources": {"big": {"openapi": "api.yaml"}}}


def skill_folder(folder: Path, count: int, _base: str) -> Json:
    for n in range(count):
        write(folder / f"skills/s{n}/SKILL.md", f"---\nname: s{n}\ndescription: {prose(n, 20)}\n---\n{prose(n, 100)}\n")
    return {"sources": {"big": {"skill_md": "skills"}}}


def mcp_server(folder: Path, count: int, _base: str) -> Json:
    write(folder / "tools.json", tools(count))
    return {"servers": {"big": {"command": [*SERVER, "tools.json"]}}}


def many_servers(folder: Path, count: int, base: str) -> Json:
    """Each is called by a probe file of its own."""
    calls = [{"name": f"s{n}", "call": {"mcp": {"server": f"m{n}", "tool": "get"}}} for n in range(count)]
    write(folder / "probes/all.json", calls)
    return {"servers": {f"m{n}": {"url": f"{base}/mcp/{n}"} for n in range(count)}}


def client_config(folder: Path, count: int, _base: str) -> Json:
    servers = {f"m{n}": {"command": "true", "args": [str(n)]} for n in range(count)}
    write(folder / "mcp.json", {"mcpServers": servers})
    return {"sources": {"client": {"mcp_config": "mcp.json"}}}


def tool_settings(folder: Path, count: int, base: str) -> Json:
    config = mcp_server(folder, count, base)
    config["servers"]["big"]["tools"] = {tool["name"]: {"params": {}, "owner": "shop"} for tool in tools(count)}
    return config


SHAPES: dict[str, Shape] = {
    "one JSON file": probe_file(),
    "one YAML file": yaml_file,
    "a YAML file each": yaml_files,
    "a schema each": probe_file(lambda n, _: {"input_schema": own_schema(n)}),
    "descriptions of 150 words": probe_file(lambda n, _: {"description": prose(n, 150)}),
    "a secret each": probe_file(with_secret),
    "a check each": probe_file(lambda n, _: {"checks": [f"size(output.lines) < {n + 10}"]}),
    "depends_on and fallbacks": probe_file(lambda n, _: {"depends_on": f"s{n // 2}", "fallbacks": "s0"} if n else {}),
    "a misspelt key each": probe_file(lambda _n, _: {"intervall": "5s"}),
    "a misspelt fallback each": probe_file(lambda n, _: {"fallbacks": f"z{n}"}),
    "a fingerprint file each": fingerprint_files,
    "workflows": workflows,
    "OpenAPI in JSON": openapi,
    "OpenAPI in YAML": openapi_yaml,
    "SKILL.md folders": skill_folder,
    "an MCP server": mcp_server,
    "settings for each tool": tool_settings,
    "a server each": many_servers,
    "a client's config": client_config,
}
