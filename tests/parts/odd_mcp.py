"""An MCP server over stdio that misbehaves as told by server.json in its working folder, read at each request.

{"tools": {NAME: {"do": ..., "answer": ..., and any field of a listing}}, "page_size": N, "bad_page": N,
 "chatty": true, "blocking": true, "crash": "last words", "discover": "silence" | "exit"}
Every start and message is noted in calls.log.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path


def setup():
    return json.loads(Path("server.json").read_text())


def note(line):
    with Path("calls.log").open("a") as log:
        print(line, file=log)


def send(message):
    sys.stdout.write((message if isinstance(message, str) else json.dumps({"jsonrpc": "2.0", **message})) + "\n")
    sys.stdout.flush()


def list_tools(params):
    plain = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    tools = [{"name": name, **plain, **tool} for name, tool in setup()["tools"].items()]
    page, size = int(params.get("cursor", 1)), setup().get("page_size", 1000)
    if page == setup().get("bad_page"):
        raise LookupError("this page is broken")
    more = {"nextCursor": str(page + 1)} if len(tools) > page * size else {}
    return {"tools": tools[(page - 1) * size : page * size], **more}


def call_tool(params):
    tool = setup()["tools"][params["name"]]
    answer = tool.get("answer", "fine")
    match tool.get("do"):
        case "hang":
            time.sleep(3600)
        case "crash":
            os._exit(9)
        case "flood":
            answer = "x" * 12_000_000
        case "echo_env":
            answer = dict(os.environ)
    is_error = tool.get("do") == "refuse" or params["arguments"] != tool.get("only", params["arguments"])
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def serve(request):
    methods = {
        "initialize": lambda _: {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "ping": lambda _: {},
        "tools/list": list_tools,
        "tools/call": call_tool,
    }
    if setup().get("chatty"):
        send("INFO handling a request")
        send(json.dumps({"id": request["id"], "method": "GET", "result": "a log line"}))
    try:
        send({"id": request["id"], "result": methods[request["method"]](request.get("params", {}))})
    except LookupError as error:
        send({"id": request["id"], "error": {"code": -32602, "message": str(error)}})


note(f"start {os.getpid()}")
if "crash" in setup():
    sys.exit(setup()["crash"])
for line in sys.stdin:
    request = json.loads(line)
    note(f"{request.get('method', 'answer')} {request.get('params', {}).get('name', '')}".strip())
    if "crash" in setup() or (request.get("method") == "server/discover" and setup().get("discover") == "exit"):
        os._exit(1)
    if "id" not in request or "method" not in request:
        continue
    if request["method"] == "server/discover" and setup().get("discover") == "silence":
        continue
    if setup().get("blocking"):
        serve(request)
    else:
        threading.Thread(target=serve, args=[request], daemon=True).start()
