"""How often `skillwatch search` finds the right skill, and how often "nothing fits" is right.

Each argument is a folder with `tools.json`, a probe file, and `cases.json`, a file of routing tests. It may also have
`examples.json`, a list of `{name, examples}`. With `--words`, no model is used.
"""

import json
import random
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import BINARY, Json, free_port, row, wait_for

# The size of the catalogs in which most requests have no skill.
FEW_SKILLS = 25


def run_tests(work: Path, tools: list[Json], cases: list[Json], search: Json) -> list[Json]:
    (work / "tools.json").write_text(json.dumps(tools))
    (work / "cases.json").write_text(json.dumps(cases))
    (work / "skillwatch.yaml").write_text(json.dumps({"probes": ["tools.json"], "search": search}))
    command = [BINARY, "search", "--test", "cases.json", "--json"]
    ran = subprocess.run(command, cwd=work, capture_output=True, text=True, env={"HOME": str(work)})
    if ran.returncode > 1 or ran.stderr:
        sys.exit(ran.stderr)
    return list(json.loads(ran.stdout)["results"])


def percent(shares: list[float]) -> str:
    return f"{100 * sum(shares) / len(shares):.1f}"


def recall(result: Json) -> float:
    found = {match["skill"] for match in result["matches"]}
    return len(found.intersection(result["expect"])) / len(set(result["expect"]))


def measure(work: Path, name: str, method: str, tools: list[Json], cases: list[Json], search: Json) -> None:
    results = run_tests(work, tools, cases, search)
    seeded = random.Random(1)
    few = seeded.sample(tools, FEW_SKILLS)
    names = {tool["name"] for tool in few}
    unserved = [{"query": case["query"], "expect": []} for case in cases if names.isdisjoint(case["expect"])]
    refused = run_tests(work, few, seeded.sample(unserved, min(200, len(unserved))), search)
    row(
        name,
        method,
        percent([result["passed"] for result in results]),
        percent([recall(result) for result in results]),
        percent([not result["matches"] for result in results]),
        percent([result["passed"] for result in refused]),
    )


def measure_folder(work: Path, folder: Path, model: Json | None) -> None:
    tools, cases = (json.loads((folder / name).read_text()) for name in ["tools.json", "cases.json"])
    measure(work, folder.name, "words", tools, cases, {})
    if model:
        measure(work, folder.name, "embeddings", tools, cases, model)
    if model and (folder / "examples.json").exists():
        examples = {entry["name"]: entry for entry in json.loads((folder / "examples.json").read_text())}
        taught = [tool | examples.get(tool["name"], {}) for tool in tools]
        measure(work, folder.name, "embeddings and examples", taught, cases, model)


def main() -> None:
    folders = [Path(argument) for argument in sys.argv[1:] if argument != "--words"]
    port = free_port()
    serve = ["target/parts/embeddings/bin/python", "tests/parts/embeddings_server.py", str(port), "target/parts/minilm"]
    model = {"embeddings": {"url": f"http://127.0.0.1:{port}/v1/embeddings", "timeout": "30s"}}
    with subprocess.Popen(serve, stdout=subprocess.DEVNULL) as server, tempfile.TemporaryDirectory() as work:
        try:
            wait_for(lambda: socket.create_connection(("127.0.0.1", port)))
            row("set", "by", "first", "first five", "nothing fits, wrongly", "nothing fits, rightly")
            for folder in folders:
                measure_folder(Path(work), folder, None if "--words" in sys.argv else model)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
