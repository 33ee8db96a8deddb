"""A skill as a command: parameters as JSON on stdin, the result on stdout."""

import json
import sys
import time

text: str = json.load(sys.stdin)["text"]
print(json.dumps({"status": "success", "data": {"words": len(text.split()), "counted_at": time.time()}}))
