"""Keeps AI agents away from broken tools: the client of the skillwatch daemon.

    health = await skillwatch.connect()  # or skillwatch.connect_sync()
    best_first = health.rank(["search", "search_backup"])
    health.report("search", "ok", 130)

The modules `openai_agents`, `langchain`, `langgraph` and `pydantic_ai` do that for a framework's tools.
"""

from ._client import Client, connect, connect_sync, over
from ._errors import ParamError
from ._tools import SkillNames
from ._view import Standing
from ._wire import Outcome, Status

__all__ = ["Client", "Outcome", "ParamError", "SkillNames", "Standing", "Status", "connect", "connect_sync", "over"]
