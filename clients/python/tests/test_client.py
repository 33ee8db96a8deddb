"""The client on real servers, as they come and go."""

import asyncio
import contextlib
import gc
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import nats
import pytest
from conftest import Listener, NatsServer, free_port, until

import skillwatch


def test_it_logs_in_to_a_daemon_that_starts_later_and_again_after_a_restart(daemon):
    probes = daemon.folder / "probes"
    probes.mkdir()
    for name, command in {"good": ["echo", "1"], "bad": ["no-such-program"]}.items():
        probe = {"name": name, "interval": "200ms", "call": {"command": command}}
        (probes / f"{name}.yaml").write_text(json.dumps(probe))
    daemon.configure()

    def is_counted():
        health.report("good", "ok", 5)
        return daemon.ask("status")["daemon"]["reports"]["calls"]

    with skillwatch.connect_sync(f"nats://localhost:{daemon.port}") as health:
        assert (health.rank(["bad", "good"]), health.is_live()) == (["bad", "good"], False)
        for _ in range(2):
            daemon.start()
            until("the ranking", lambda: health.rank(["bad", "new", "good"]) == ["good", "new"])
            until("a trusted report", is_counted)
            assert health.skills() == ["bad", "good"]
            daemon.stop()
            (daemon.folder / "state/router.url").unlink()


def test_a_program_is_listed_while_it_runs_and_saves_only_the_calls_that_it_makes(daemon, script):
    probes = [{"name": "bad", "interval": "200ms", "call": {"command": ["no-such-program"]}}, {"name": "spare"}]
    (daemon.folder / "skills.json").write_text(json.dumps(probes))
    daemon.configure(probes=["skills.json"]).start()
    program = """import skillwatch
health = skillwatch.connect_sync(name="chat")
while health.rank(["bad"]):
    health.changed_sync()
input()
for _ in range(5000):
    health.rank(["bad", "spare"])
health.report("spare", "ok", 5)
"""
    agent = script(program, f"nats://localhost:{daemon.port}")
    until("it to be listed", lambda: [it["name"] for it in daemon.ask("status")["daemon"]["routers"]] == ["chat"])
    assert agent.communicate("\n") == ("", "")
    until("the call", lambda: daemon.ask("status")["daemon"]["saved"]["avoided"])
    status = daemon.ask("status")["daemon"]
    assert (status["saved"]["avoided"], status["routers"], status["reports"]["malformed"]) == (1, [], 0)


def test_the_login_is_not_sent_to_a_server_on_another_port(server, tmp_path, caplog):
    (tmp_path / "router.url").write_text(f"nats://reporter:secret@127.0.0.1:{server.port + 1}")
    server.options = ["--name", f"skillwatch-{bytes(tmp_path).hex()}", "--user", "reporter", "--pass", "secret"]
    server.start()
    with skillwatch.connect_sync(server.url):
        until("a refusal", lambda: "Authorization Violation" in caplog.text)
    assert caplog.text.count("could not log in") == 1


def test_a_lost_bucket_keeps_a_fault_until_it_is_refilled(rig):
    rig.set({"broken": "faulty", "gone": "normal"})
    rig.server.use(lambda connection: connection.jetstream().delete_key_value("skillwatch_status"))
    rig.set({"new": "normal"})
    assert rig.health.rank(["broken", "gone"]) == ["gone"]
    until("the old records to go", lambda: rig.server.publish({}) or rig.health.skills() == ["new"])


def test_deletes_bad_entries_and_restarts(rig):
    async def spoil(connection):
        bucket = await connection.jetstream().key_value("skillwatch_status")
        for value in [b"{", b"[]", b'{"skill": "other"}', b'{"skill": "a", "status": "new"}']:
            await bucket.put("a", value)
        await bucket.delete("b")

    rig.set({"a": "faulty", "b": "faulty"})
    rig.server.use(spoil)
    until("the delete", lambda: rig.health.rank(["a", "b"]) == ["b"])
    rig.server.stop()
    rig.health.report("a", "error")
    rig.health.flush_sync()
    rig.server.start()
    listener = Listener(rig.server)
    rig.set({"a": "normal"})
    rig.health.flush_sync()
    assert [report for report in listener.take() if "presence" not in report] == []


def test_a_large_view_is_complete(server):
    async def fill(connection):
        for number in range(5000):
            record = {"skill": f"s{number}", "status": "normal", "routable": True, "node": "a", "message": "x" * 2000}
            await connection.publish(f"$KV.skillwatch_status.s{number}", json.dumps(record).encode())
        await connection.jetstream().publish("$KV.skillwatch_status.last", b"")

    server.start().publish({})
    server.use(fill)
    with skillwatch.connect_sync(server.url) as health:
        until("all records", lambda: len(health.skills()) == 5000)


def test_several_urls_a_prefix_a_domain_and_credentials(server, tmp_path):
    config = "jetstream {domain: hub}\nno_auth_user: a\nauthorization {users: [{user: a}, {user: b, password: c}]}"
    (tmp_path / "nats.conf").write_text(config)
    server.options = ["-c", "nats.conf"]
    server.start().publish({"a": "faulty"}, prefix="team")
    urls = f"nats://127.0.0.1:{free_port()}, {server.url}"
    with skillwatch.connect_sync(urls, prefix="team", domain="hub", user="b", password="c") as health:
        until("the record", lambda: health.rank(["a", "b"]) == ["b"])


def test_a_cluster_loses_the_server_that_the_client_is_on(tmp_path):
    servers, ports = [NatsServer(tmp_path) for _ in range(3)], [free_port() for _ in range(3)]
    routes = ",".join(f"nats://127.0.0.1:{port}" for port in ports)

    def publish(server, statuses):
        with contextlib.suppress(nats.errors.Error):
            server.publish(statuses, replicas=3)
            return True

    with contextlib.ExitStack() as stack:
        for server, port in zip(servers, ports, strict=True):
            cluster = ["--cluster_name", "c", "--cluster", f"nats://127.0.0.1:{port}", "--routes", routes]
            server.options = ["--name", f"n{port}", *cluster]
            stack.callback(server.start().stop)
        until("the cluster", lambda: publish(servers[1], {"a": "faulty"}), 60)
        health = stack.enter_context(skillwatch.connect_sync(servers[0].url))
        until("the record", lambda: publish(servers[1], {}) and health.rank(["a"]) == [])
        view = health._view
        servers[0].stop()
        until("a longer heartbeat", lambda: view.is_live(view._heard_at["a"] + 30))
        until("news", lambda: publish(servers[1], {"b": "faulty"}) and health.rank(["b"]) == [], 60)


def test_over_a_connection_of_ones_own(rig):
    async def run(connection):
        async with await skillwatch.over(connection, name="mine") as health:
            await asyncio.to_thread(rig.set, {"a": "faulty"})
            while health.rank(["a"]):
                await health.changed()
            health.report("b", "error", 3, error=OSError("token=abc"), trace_id="t1")
            health.offered(["b"])
        assert connection.is_connected

    rig.server.use(lambda connection: asyncio.wait_for(run(connection), 30))
    call = {"skill": "b", "outcome": "error", "count": 1, "latency_ms": 3, "trace_id": "t1"}
    call["error"] = "OSError: token=[redacted]"
    *reports, goodbye = (report for report in rig.listener.take() if report["router"] == "mine")
    assert goodbye["presence"]["leaving"]
    [report] = (report for report in reports if "presence" not in report)
    assert report == {"router": "mine", "calls": [call], "offered": {"b": 1}, "avoided": {"a": 1}}


def test_no_report_of_many_threads_is_lost(rig):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: [rig.health.report("a", "ok", 1) for _ in range(20_000)], range(8)))
    assert len(rig.calls()) == 160_000


FORKING = """
import asyncio, multiprocessing, os, sys, skillwatch
health = asyncio.run(skillwatch.connect())
health.report("before", "ok")
if os.fork() == 0:
    print("forked")
    while health.rank(["late"]):
        health.changed_sync()
    health.report("child", "ok")
    sys.exit()
os.wait()
worker = multiprocessing.get_context("fork").Process(target=health.report, args=("worker", "ok"))
worker.start()
worker.join()
health.report("parent", "ok")
"""


def test_forked_children_follow_and_report_and_every_exit_flushes(rig, script):
    process = script(FORKING, rig.server.url)
    assert process.stdout.readline() == "forked\n"
    rig.set({"late": "faulty"})
    assert "Traceback" not in process.communicate(timeout=30)[1]
    assert [call[0] for call in rig.calls()] == ["before", "child", "parent", "worker"]


@pytest.mark.parametrize("state", ["down", "frozen", "frozen later"])
def test_a_server_that_is_away_holds_nothing_up(server, script, state):
    if state != "down":
        server.start()
    if state == "frozen":
        server.process.send_signal(signal.SIGSTOP)
    text = "import skillwatch\nh = skillwatch.connect_sync()\nprint(h.rank(['a']))\ninput()\nh.report('a', 'ok')"
    process = script(text, server.url)
    try:
        assert process.stdout.readline() == "['a']\n"
        if state == "frozen later":
            server.process.send_signal(signal.SIGSTOP)
        errors = process.communicate("\n", timeout=15)[1]
    finally:
        if server.process:
            server.process.send_signal(signal.SIGCONT)
    assert process.returncode == 0
    assert len(errors.splitlines()) <= 1, errors


def test_a_dropped_client_ends_its_thread(server):
    before = set(threading.enumerate())
    skillwatch.connect_sync(server.start().url)
    gc.collect()
    until("the thread to end", lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("url", ["http://127.0.0.1:1", "nats://me:hunter2@127.0.0.1:port", "nats://", "127.0.0.1:1,"])
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="not valid") as refusal:
        skillwatch.connect_sync(url)
    assert "hunter2" not in str(refusal.value)
