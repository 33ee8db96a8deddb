"""Measures the tokens that search mode saves: tokens.py FOLDER, with a JSON list of tools for each server.

A model is taken to read compact JSON. Each tool is searched for once, by its description's first sentence.
"""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

from gateway_clients import HttpClient
from rig import Json, new_rig, percentile, row, wait_for

from gateway import SERVER, gateway_command, start_gateway

TOKENIZER_PYTHON = "target/parts/tokenizer/bin/python"
COUNT_TOKENS = """
import json, sys
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json")).compile()
print(json.dumps([len(tokenizer.encode(text).ids) for text in json.load(sys.stdin)]))
"""
MCP_KEYS = {"name", "title", "description", "inputSchema", "outputSchema", "annotations", "execution", "icons", "_meta"}


def count_tokens(texts: list[str]) -> list[int]:
    counts = subprocess.check_output([TOKENIZER_PYTHON, "-c", COUNT_TOKENS], input=json.dumps(texts).encode())
    return list(json.loads(counts))


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def request_for(tool: Json) -> str:
    return re.split(r"\.\s|\n", tool.get("description", "").strip())[0] or str(tool["name"])


def main(folder: Path) -> None:
    with new_rig() as rig:
        servers: Json = {}
        count = 0
        for path in sorted(folder.glob("*.json")):
            tools = [{key: tool[key] for key in tool if key in MCP_KEYS} for tool in json.loads(path.read_text())]
            (rig.folder / path.name).write_text(compact(tools))
            servers[path.stem] = {"command": [*SERVER, "--listing", str(rig.folder / path.name)]}
            count += len(tools)
        if not count:
            sys.exit(f"{folder} has no listings")
        plain, searching = (
            HttpClient(start_gateway(rig, gateway_command(rig, servers, tools=mode))[0]) for mode in ("all", "search")
        )
        wait_for(lambda: len(plain.tools()) == count)
        wait_for(lambda: f"searches {count} tool" in compact(searching.request("tools/list")))
        whole, outline = (client.request("tools/list")["tools"] for client in (plain, searching))
        results = [
            searching.request("tools/call", name="search_tools", arguments={"query": request_for(tool)})
            for tool in whole
        ]

    texts = [result["content"][0]["text"] for result in results]
    of_whole, of_outline, *of_results = count_tokens([compact(whole), compact(outline), *texts])
    median = statistics.median_low(of_results)
    row(f"{count} tools of {len(servers)} servers", "tokens", "cut")
    for what, tokens in [
        ("every tool listed", of_whole),
        ("the list of search mode", of_outline),
        ("that and the median result", of_outline + median),
        ("that and the mean result", of_outline + round(statistics.mean(of_results))),
        ("that and the 90th percentile", of_outline + percentile(list(of_results), 0.9)),
        ("that and the largest result", of_outline + max(of_results)),
        ("that and three median results", of_outline + 3 * median),
    ]:
        row(what, tokens, f"{1 - tokens / of_whole:.1%}")
    print(f"\n{outline[0]['description']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__))
