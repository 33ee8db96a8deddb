"""CPU and memory for 10,000 HTTP skills every 10 s, beside HAProxy's health checks."""

import time

from rig import Daemon, Rig, family, http_skills, new_rig, row, run_parts, use_of, wait_for

SKILLS = 10_000
INTERVAL_S = 10
MEASURED_S = 60
# History is sorted in every five minutes.
WITH_A_ROLL_UP_S = 300


def measure(name: str, rig: Rig, pids: list[int], seconds: float, daemon: Daemon | None = None) -> None:
    wait_for(lambda: rig.requests() > 1.2 * SKILLS, every_s=0.5)
    lags = daemon.lags() if daemon else {}
    requests, before, started = rig.requests(), use_of(*pids), time.monotonic()
    time.sleep(seconds)
    probes, after, elapsed = rig.requests() - requests, use_of(*pids), time.monotonic() - started
    late = {limit: count - lags[limit] for limit, count in daemon.lags().items()} if daemon else {}
    punctual = f"{100 * late['0.1'] / late['+Inf']:.2f}%" if late else ""
    row(name, (after.cpu_s - before.cpu_s) * 1e6 / probes, after.memory_mib, round(probes / elapsed), punctual)


def haproxy(name: str) -> None:
    with new_rig() as rig:
        rig.serve_skills()
        lines = [
            f"global\n maxconn 100\n stats socket {rig.folder}/haproxy.sock",
            "backend skills\n mode http\n timeout connect 10s\n timeout server 10s\n option httpchk",
            " http-check send meth GET uri-lf /%[srv_id] ver HTTP/1.1 hdr Host 127.0.0.1",
            ' http-check expect status 200\n http-check expect string \'"status":"ok"\'',
            f" default-server check inter {INTERVAL_S}s",
            *(f" server s{n} 127.0.0.1:{rig.port} id {n + 1}" for n in range(SKILLS)),
        ]
        (rig.folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
        measure(name, rig, [rig.start("haproxy", "-db", "-f", "haproxy.cfg").pid], MEASURED_S)


def skillwatch(name: str, seconds: float = MEASURED_S, *, own_nats: bool = False, **server: bool) -> None:
    with new_rig() as rig:
        servers, urls = rig.nats() if own_nats else ([], [])
        skills, settings = http_skills(rig.serve_skills(**server), SKILLS), {"nats": {"url": urls}} if urls else {}
        daemon = rig.daemon(skills, "bench", defaults={"interval": INTERVAL_S}, **settings)
        wait_for(daemon.is_ready)
        measure(name, rig, family(daemon.process.pid) + [server.pid for server in servers], seconds, daemon)


def usual() -> None:
    haproxy("HAProxy")
    skillwatch("skillwatch")
    skillwatch("with `nats.url`", own_nats=True)


def variants() -> None:
    skillwatch("no two replies alike", varying=True)
    skillwatch("a new connection each time", keep_alive=False)
    skillwatch("TLS", tls=True)


def full_windows() -> None:
    """The longest window is of 1,024 probes, so it probes twenty times as fast until it has made those."""
    with new_rig() as rig:
        daemon = rig.daemon(http_skills(rig.serve_skills(), SKILLS), defaults={"interval": INTERVAL_S / 20})
        wait_for(lambda: rig.requests() > 1050 * SKILLS, limit_s=3600, every_s=1)
        row("every window full", "", use_of(*family(daemon.process.pid)).memory_mib, "", "")


if __name__ == "__main__":
    row("", "µs of CPU a probe", "MiB", "probes a second", "started within 100 ms")
    run_parts(
        {
            "usual": usual,
            "long": lambda: skillwatch("over five minutes", WITH_A_ROLL_UP_S),
            "variants": variants,
            "full": full_windows,
        }
    )
