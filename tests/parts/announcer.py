"""Announces functions with nats-py's own service API, as docs/functions.md describes.

Usage: announcer.py URL OWNER FUNCTIONS [CA_FILE]

FUNCTIONS is a JSON list of manifests. Each has a `result` to give, and may have a `subject` to
claim. It prints a line for each call.
"""

import asyncio
import hashlib
import json
import re
import ssl
import sys
from typing import Any

import nats
import nats.micro
from nats.aio.client import Client
from nats.micro.request import Request


async def announce(client: Client, owner: str, manifest: dict[str, Any]) -> None:
    revision = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:16]
    name = manifest["name"]
    key = re.sub(r"[^\w/-]", lambda found: f"={ord(found[0]):02X}", name)
    subject = manifest.pop("subject", f"skillwatch.skill.{key}.{revision}")
    result = manifest.pop("result")

    async def call(request: Request) -> None:
        print("called", name, flush=True)
        await request.respond(json.dumps(result).encode())

    metadata = {
        "skillwatch.v": "1",
        "skillwatch.owner": owner,
        "skillwatch.manifest": json.dumps(manifest),
    }
    service = await nats.micro.add_service(
        client, name="skillwatch", version="1.0.0", metadata=metadata
    )
    await service.add_endpoint(name="call", subject=subject, handler=call)


async def main() -> None:
    url, owner, functions, *ca_file = sys.argv[1:]
    tls = ssl.create_default_context(cafile=ca_file[0]) if ca_file else None
    client = await nats.connect(url, tls=tls, max_reconnect_attempts=-1)
    for manifest in json.loads(functions):
        await announce(client, owner, manifest)
    await client.flush()
    print("announced", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
