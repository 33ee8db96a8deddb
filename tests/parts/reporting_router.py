"""Reports calls of one skill through the Python package, of which every fourth has bad parameters."""

import sys
import time
from pathlib import Path

examples, url, skill = sys.argv[1:]
sys.path.insert(0, str(Path(examples).parent / "clients/python/src"))
sys.dont_write_bytecode = True
import skillwatch  # noqa: E402

health = skillwatch.connect_sync(url, name="python-1")
while True:
    for outcome in ["ok", "ok", "ok", "param_error"]:
        health.offered([skill])
        health.report(skill, outcome, 120)
    time.sleep(0.01)
