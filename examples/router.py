"""A router that prints its order of preference whenever that changes.

pip install ./clients/python
python3 examples/router.py nats://127.0.0.1:14222 search search_backup

Across a leaf node, put `--domain NAME` before the URL. A ws:// or wss:// URL also needs aiohttp.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

# In a checkout, this runs with only nats-py installed.
sys.path.append(str(Path(__file__).resolve().parent.parent / "clients/python/src"))
import skillwatch

parser = argparse.ArgumentParser()
parser.add_argument("--domain", help="the JetStream domain, across a leaf node")
parser.add_argument("urls", metavar="NATS_URL[,NATS_URL...]")
parser.add_argument("skills", metavar="SKILL", nargs="+")
arguments = parser.parse_args()

with contextlib.suppress(KeyboardInterrupt), skillwatch.connect_sync(arguments.urls, domain=arguments.domain) as health:
    shown = None
    while True:
        # A real router does this for each request. It reads memory only.
        ranked = health.rank(health.pick(skill, caller="example") for skill in arguments.skills)
        if ranked != shown:
            print(json.dumps(ranked, ensure_ascii=False, separators=(",", ":")), flush=True)
            shown = ranked
        health.changed_sync()
