"""Each adapter in the real framework, with a scripted model. All must give the same answers."""

import asyncio
import contextlib
import sys
import urllib.error
from pathlib import Path

import agents
import agents.mcp
import agents.testing
import fastmcp
import pydantic
import pydantic_ai
import pytest
from conftest import until
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.mcp import MCPAdapter
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command, interrupt
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from skillwatch import ParamError, connect_sync
from skillwatch._tools import blame
from skillwatch.langchain import SkillwatchMiddleware
from skillwatch.langgraph import WatchedToolNode
from skillwatch.openai_agents import watch
from skillwatch.pydantic_ai import Skillwatch

agents.set_tracing_disabled(True)
RUN_CONFIG = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
CRM = {"command": sys.executable, "args": [str(Path(__file__).with_name("crm_server.py"))]}


class Script:
    """The model's part: one call in each turn, and then an answer. It notes the tools of each turn."""

    def __init__(self, *calls):
        self.calls = list(calls)
        self.offers = []

    def turn(self, tools):
        self.offers.append(sorted(tools))
        return (f"call{len(self.offers)}", *self.calls.pop(0)) if self.calls else None


class OpenAIModel(agents.Model):
    def __init__(self, script):
        self.script = script

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        output = agents.testing.assistant_message("done")
        if call := self.script.turn(tool.name for tool in tools):
            output = agents.testing.function_call(call[1], call[2], call_id=call[0])
        return agents.ModelResponse([output], agents.Usage(), None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


class ChatModel(BaseChatModel):
    script: Script
    names: list = []
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return ChatModel(script=self.script, names=[tool.name for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, **_):
        call = self.script.turn(self.names)
        calls = [dict(zip(["id", "name", "args"], call, strict=True))] if call else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])


def pydantic_model(script):
    async def answer(_, info):
        call = script.turn(tool.name for tool in info.function_tools)
        return ModelResponse([ToolCallPart(call[1], call[2], call[0]) if call else TextPart("done")])

    return FunctionModel(answer)


async def run_openai(health, script, functions, mcp=False, skills=None):
    async with contextlib.AsyncExitStack() as stack:
        server = agents.mcp.MCPServerStdio(CRM, name="crm", client_session_timeout_seconds=60)
        servers = [await stack.enter_async_context(server)] if mcp else []
        tools = [agents.function_tool(function) for function in functions]
        agent = agents.Agent(name="a", model=OpenAIModel(script), tools=tools, mcp_servers=servers)
        await agents.Runner.run(watch(agent, health, skills=skills).clone(), "go", run_config=RUN_CONFIG)


@contextlib.asynccontextmanager
async def langchain_tools(functions, mcp):
    if mcp:
        async with MCPAdapter(fastmcp.Client(StdioTransport(**CRM, keep_alive=False))) as adapter:
            yield await adapter.list_tools()
    else:
        yield functions


async def run_langchain(health, script, functions, mcp=False, skills=None):
    async with langchain_tools(functions, mcp) as tools:
        agent = create_agent(ChatModel(script=script), tools, middleware=[SkillwatchMiddleware(health, skills=skills)])
        await agent.ainvoke({"messages": ["go"]})


def graph_of(script, node, **options):
    def model(state):
        return {"messages": [ChatModel(script=script).bind_tools(node.usable()).invoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(model).add_node("tools", node)
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(**options)


async def run_langgraph(health, script, functions, mcp=False, skills=None):
    async with langchain_tools(functions, mcp) as tools:
        node = WatchedToolNode(tools, health, skills=skills, handle_tool_errors=True)
        await graph_of(script, node).ainvoke({"messages": ["go"]})


async def run_pydantic(health, script, functions, mcp=False, skills=None):
    toolsets = [MCPToolset(StdioTransport(**CRM, keep_alive=False), id="crm", init_timeout=60)] if mcp else []
    capabilities = [Skillwatch(health, skills=skills)]
    model = pydantic_model(script)
    await pydantic_ai.Agent(model, tools=functions, toolsets=toolsets, retries=9, capabilities=capabilities).run("go")


frameworks = pytest.mark.parametrize("run", [run_openai, run_langchain, run_langgraph, run_pydantic])


def search(number: int) -> str:
    """Searches."""
    if number == 1:
        raise ValueError("the index is gone, password=abc")
    if number == 2:
        raise ParamError("too small")
    if number == 3:
        pydantic.create_model("Answer", total=(int, ...))(total="many")
    return "found"


@frameworks
def test_a_tool_is_left_out_of_the_turns_in_which_it_is_faulty(rig, run):
    def switch(status: str) -> str:
        """Changes the other tool's status."""
        rig.set({"web/search": status})
        return "done"

    script = Script(*[("switch", {"status": status}) for status in ["faulty", "degraded"]], ("search", {"number": 0}))
    asyncio.run(run(rig.health, script, [search, switch], skills={"search": "web/search", "switch": None}))
    assert script.offers == [["search", "switch"], ["switch"], ["search", "switch"], ["search", "switch"]]
    assert rig.calls() == [("web/search", "ok", "")]


@frameworks
@pytest.mark.parametrize(
    "arguments, outcome, words",
    [
        ({"number": 1}, "error", "the index is gone, password=[redacted]"),
        ({"number": 2}, "param_error", "too small"),
        ({"number": 3}, "error", "valid integer"),
        ({"number": "private words"}, "param_error", ""),
        ({}, "param_error", ""),
    ],
)
def test_a_callers_mistake_is_told_from_a_failure(rig, run, arguments, outcome, words):
    # Some frameworks pass a tool's exception on.
    with contextlib.suppress(ValueError):
        asyncio.run(run(rig.health, Script(("search", arguments)), [search]))
    [(skill, reported, error)] = rig.calls()
    assert (skill, reported) == ("search", outcome)
    assert error and words in error and "private" not in error and "kwargs" not in error


@frameworks
def test_mcp_tools_are_reported_under_their_servers_name(rig, run):
    rig.set({"crm/find": "normal"})
    script = Script(*[("find", {"number": number}) for number in [1, 500, 404, "x"]], ("find", {}))
    asyncio.run(run(rig.health, script, [], mcp=True))
    calls = rig.calls()
    assert [call[:2] for call in calls] == [("crm/find", outcome) for outcome in ["error", "ok", *["param_error"] * 3]]
    assert "the database is locked" in calls[0][2]


@frameworks
def test_a_cancelled_call_is_not_counted(rig, run):
    async def cancel():
        started = asyncio.Event()

        async def hang() -> str:
            """Never returns."""
            started.set()
            await asyncio.Event().wait()

        running = asyncio.create_task(run(rig.health, Script(("hang", {})), [hang]))
        await asyncio.wait_for(started.wait(), 30)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(cancel())
    assert rig.calls() == []


def test_a_failing_tool_that_the_daemon_does_not_know_is_logged_once(rig, caplog):
    asyncio.run(run_langgraph(rig.health, Script(*[("search", {"number": 1})] * 2), [search]))
    assert caplog.text.count("does not watch 'search'") == 1


def test_the_daemon_takes_a_failing_tool_away_and_gives_it_back(daemon):
    (daemon.folder / "probes").mkdir()
    (daemon.folder / "probes/tools.yaml").write_text("name: search")
    daemon.configure().start()

    def is_offered(number):
        script = Script(("search", {"number": number}))
        asyncio.run(run_openai(health, script, [search]))
        return script.offers[0] == ["search"]

    with connect_sync(daemon.url) as health:
        until("the record", lambda: health.is_live() and health.skills())
        until("the fault", lambda: not is_offered(1))
        assert "the index is gone" in health.lookup("search").record["message"]
        until("the recovery", lambda: is_offered(0) and health.lookup("search").status == "normal", 60)


async def slow() -> str:
    await asyncio.Event().wait()


def test_openai_timeouts_custom_tools_handoffs_and_approvals(rig):
    async def invoke(context, arguments):
        return "done"

    async def needs_approval(*_):
        return True

    custom = agents.FunctionTool("custom", "", {"type": "object", "properties": {}}, invoke)
    tools = [
        agents.function_tool(slow, timeout=0.5),
        custom,
        agents.function_tool(search, needs_approval=needs_approval),
    ]
    script = Script(("transfer_to_b", {}), ("slow", {}), ("custom", {}), ("search", {"number": 0}))
    other = agents.Agent(name="b", model=OpenAIModel(script), tools=tools)
    agent = watch(agents.Agent(name="a", model=OpenAIModel(script), handoffs=[agents.handoff(other)]), rig.health)
    paused = asyncio.run(agents.Runner.run(watch(agent, rig.health), "go"))
    assert rig.calls() == [("custom", "ok", ""), ("slow", "error", "it timed out after 0.5 s")]
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert asyncio.run(agents.Runner.run(agent, state)).final_output == "done"
    assert rig.calls() == [("search", "ok", "")]


def test_openai_survives_a_fault_while_a_call_awaits_approval(rig):
    model = OpenAIModel(Script(("search", {"number": 0})))
    tools = [agents.function_tool(search, needs_approval=True)]
    agent = watch(agents.Agent(name="a", model=model, tools=tools), rig.health)
    paused = asyncio.run(agents.Runner.run(agent, "go"))
    rig.set({"search": "faulty"})
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert asyncio.run(agents.Runner.run(agent, state, run_config=RUN_CONFIG)).final_output == "done"
    assert (model.script.offers[-1], rig.calls()) == ([], [])


@frameworks
def test_a_faulty_tool_that_the_model_remembers_is_not_called(rig, run):
    rig.set({"search": "faulty"})
    script = Script(("search", {"number": 0}))
    asyncio.run(run(rig.health, script, [search]))
    assert (script.offers, rig.calls()) == ([[], []], [])


@frameworks
def test_each_turn_without_a_faulty_tool_counts_as_avoided_once(rig, run):
    rig.set({"search": "faulty"})
    script = Script(("search", {"number": 0}))
    asyncio.run(run(rig.health, script, [search]))
    rig.health.flush_sync()
    assert sum(report.get("avoided", {}).get("search", 0) for report in rig.listener.take()) == len(script.offers)


def test_langgraph_interrupts_and_rejections_are_not_counted(rig):
    def ask() -> str:
        """Asks a person."""
        return interrupt("may I?")

    config = {"configurable": {"thread_id": "1"}}
    graph = graph_of(Script(("ask", {})), WatchedToolNode([ask], rig.health), checkpointer=InMemorySaver())
    assert "__interrupt__" in graph.invoke({"messages": ["go"]}, config)
    assert rig.calls() == []
    graph.invoke(Command(resume="yes"), config)
    assert rig.calls() == [("ask", "ok", "")]

    middleware = [SkillwatchMiddleware(rig.health), HumanInTheLoopMiddleware({"search": True})]
    model = ChatModel(script=Script(("search", {"number": 0})))
    agent = create_agent(model, [search], middleware=middleware, checkpointer=InMemorySaver())
    assert "__interrupt__" in agent.invoke({"messages": ["go"]}, config)
    assert agent.invoke(Command(resume={"decisions": [{"type": "reject"}]}), config)["messages"][-1].text == "done"
    assert rig.calls() == []


def test_pydantic_retries_timeouts_and_approvals(rig):
    def picky() -> str:
        raise pydantic_ai.ModelRetry("name a city")

    def offline() -> str:
        raise pydantic_ai.ModelRetry("try again") from ConnectionRefusedError()

    def guarded() -> str:
        raise pydantic_ai.ApprovalRequired

    agent = pydantic_ai.Agent(
        pydantic_model(Script(("picky", {}), ("offline", {}), ("slow", {}), ("guarded", {}))),
        tools=[picky, offline, pydantic_ai.Tool(slow, timeout=0.05), guarded],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[Skillwatch(rig.health)],
    )
    assert asyncio.run(agent.run("go")).output.approvals
    assert [call[:2] for call in rig.calls()] == [("offline", "error"), ("picky", "param_error"), ("slow", "error")]


@pytest.mark.parametrize(
    "error, outcome",
    [
        ("MCP error -32602: Input validation error", "param_error"),
        ("ENOENT: no such file or directory, open '/srv/timeout.txt'", "param_error"),
        ("ENOENT: no such file or directory, open '/etc/app.conf'", "error"),
        ("cannot read timeout.txt: invalid API key", "error"),
        ("1 validation error for Order", "error"),
        (urllib.error.HTTPError("", 404, "Not Found", {}, None), "param_error"),
        (urllib.error.HTTPError("", 400, "token expired", {}, None), "error"),
        (urllib.error.HTTPError("", 429, "", {}, None), "error"),
    ],
)
def test_blame(error, outcome):
    assert blame(error, {"paths": ["timeout.txt"]}) == outcome
