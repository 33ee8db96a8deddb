//! Tests the sandboxed Python runner in `probes/`: its limits, and that its probe file notices when
//! one of them is gone.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use crate::schemas::assert_fits;
use crate::support::gateway::McpClient;
use crate::support::*;

const RUNNER: &str = "probes/run_python.py";
const PROBE_FILE: &str = "probes/run-python.yaml";

/// The check that must fail, and the text of the runner to replace so that it does.
const WEAKENINGS: &[(&str, &str, &str)] = &[
    ("computes", r#""/main.py"])"#, r#""/dev/null"])"#),
    ("network", r#""--unshare-net", "#, ""),
    ("network", r#"["socket", "#, "["),
    (
        "environment",
        "env=environment",
        "env=os.environ | environment",
    ),
    ("hidden files", r#"["/bin", "#, r#"["/home", "/bin", "#),
    ("writes", r#", "--remount-ro", "/""#, ""),
    ("writes", r#""--ro-bind", "/usr""#, r#""--bind", "/usr""#),
    ("work folder size", r#""--size", str(WORK_BYTES), "#, ""),
    ("file count", "> WORK_FILES", "> 10**9"),
    ("memory", "resource.RLIMIT_AS:", "# "),
    ("memory", r#"["memfd_create", "#, "["),
    ("memory", r#"["mmap", "mmap2"]"#, "[]"),
    ("processes", r#"deny("clone", "#, "# "),
    ("threads", "resource.RLIMIT_NPROC:", "# "),
    ("namespaces", r#""--unshare-pid", "#, ""),
    ("namespaces", r#""unshare", "#, ""),
    ("CPU time", "resource.RLIMIT_CPU:", "# "),
    ("wall time", "time.monotonic() > deadline", "False"),
    (
        "default wall time",
        "WALL_SECONDS = 10",
        "WALL_SECONDS = 600",
    ),
    (
        "output",
        "OUTPUT_BYTES = 32 << 10",
        "OUTPUT_BYTES = 1 << 30",
    ),
];

/// Writes a shipped file into the project, with `old` replaced.
fn copy_edited(project: &Project, file: &str, old: &str, new: &str) {
    let text = std::fs::read_to_string(repository(file)).unwrap();
    assert_eq!(text.matches(old).count(), 1, "`{old}` in {file}");
    project.write(file, text.replace(old, new));
}

fn edit_probe_file(project: &Project, old: &str, new: &str) {
    let text = project.read(PROBE_FILE);
    assert_has(&text, old);
    project.write(PROBE_FILE, text.replace(old, new));
}

fn copy_runner(project: &Project) {
    project.write(RUNNER, std::fs::read(repository(RUNNER)).unwrap());
}

/// A project with the runner switched on, as the guide says to do.
fn project() -> Project {
    let project = Project::empty();
    project.configure(json!({}));
    copy_runner(&project);
    copy_edited(&project, PROBE_FILE, "status: draft\n", "");
    // The sandbox starts as another user if the tests run as root.
    std::fs::set_permissions(project.path(""), Permissions::from_mode(0o755)).unwrap();
    project
}

/// Gives the runner a `PATH` of only the project's `bin`.
fn hide_bubblewrap(project: &Project) {
    let call = format!(
        "command: [/usr/bin/python3, run_python.py]\n  env: {{PATH: {}}}",
        project.path("bin").display()
    );
    edit_probe_file(project, "command: [python3, run_python.py]", &call);
}

async fn run_code(client: &McpClient, code: &str) -> Value {
    let result = client.call("run_python", json!({"code": code})).await;
    assert_ne!(result["isError"], true, "{result}");
    result["structuredContent"].clone()
}

/// The process of the script that gave itself this name.
fn process_named(name: &str) -> Option<u32> {
    std::fs::read_dir("/proc").unwrap().find_map(|entry| {
        let entry = entry.ok()?;
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let comm = std::fs::read_to_string(entry.path().join("comm")).ok()?;
        (comm.trim() == name).then_some(pid)
    })
}

#[tokio::test]
async fn it_is_shipped_as_a_draft_that_passes_when_it_is_named() {
    let project = project();
    project.write(PROBE_FILE, std::fs::read(repository(PROBE_FILE)).unwrap());
    assert_fits(
        "probe",
        &skillwatch::config::parse_data(&project.read(PROBE_FILE)).unwrap(),
    );
    let ran = project.run(&["probe", "--json", "run_python"]).await;
    ran.expect("run_python", "pass", "");

    hide_bubblewrap(&project);
    project.set_skills(&json!({"name": "hello", "call": {"command": "cat"}}));
    assert_eq!(project.run(&["probe"]).await.code, 0);
    let daemon = project.start().await;
    daemon.until_is("run_python", "unknown draft").await;
}

#[tokio::test]
async fn the_probe_names_each_limit_that_is_taken_away() {
    let project = project();
    // Every check has a weakening, so none is a check that cannot fail.
    let probe_file = skillwatch::config::parse_data(&project.read(PROBE_FILE)).unwrap();
    for check in probe_file["checks"].as_array().unwrap() {
        let is_named = |limit| check.as_str().unwrap().contains(&format!("probe: {limit}"));
        assert!(WEAKENINGS.iter().any(|row| is_named(row.0)), "{check}");
    }
    for (limit, old, new) in WEAKENINGS {
        copy_edited(&project, RUNNER, old, new);
        println!("without `{old}`");
        let named = format!("startsWith(\"# probe: {limit}\")");
        let ran = project.probe().await;
        ran.expect("run_python", "fail check", &named);
    }
}

#[tokio::test]
async fn the_limits_hold_for_an_ordinary_user_as_for_root() {
    let project = project();
    if rustix::process::getuid().is_root() {
        copy_edited(&project, RUNNER, "os.getuid() == 0", "False");
        let ran = project.probe().await;
        ran.expect("run_python", "fail check", "probe: threads");

        copy_runner(&project);
        let as_user = "[setpriv, --reuid=54321, --regid=54321, --clear-groups, /usr/bin/python3,";
        edit_probe_file(&project, "[python3,", as_user);
    }
    project.probe().await.expect("run_python", "pass", "");
}

#[tokio::test]
async fn the_daemon_turns_a_sandbox_that_stops_confining_faulty() {
    let project = project();
    edit_probe_file(&project, "interval: 5m", "interval: 1s");
    let daemon = project.start().await;
    daemon.until_is("run_python", "normal").await;
    copy_edited(&project, RUNNER, r#""--unshare-net", "#, "");
    let record = daemon.until_is("run_python", "faulty check").await;
    assert_has(&record["message"], "probe: network");
}

#[tokio::test]
async fn it_refuses_to_run_without_a_working_bubblewrap() {
    let project = project();
    hide_bubblewrap(&project);
    let ran = project.probe().await;
    ran.expect("run_python", "fail error", "bubblewrap is not installed");

    let complaint = "bwrap: No permissions to create a new namespace";
    let stand_in = format!("#!/bin/sh\necho '{complaint}' >&2\nexit 1\n");
    project.write("bin/bwrap", stand_in);
    std::fs::set_permissions(project.path("bin/bwrap"), Permissions::from_mode(0o755)).unwrap();
    let result = project.probe().await.result("run_python");
    assert_eq!(result["outcome"], "fail");
    assert_has(&result["message"], "no code was run");
    assert_has(&result["message"], complaint);
}

#[tokio::test]
async fn the_gateway_serves_it_and_a_bad_script_is_no_fault() {
    let project = project();
    let client = McpClient::stdio(&project).await;
    client.until_listed("run_python").await;
    for _ in 0..5 {
        let result = run_code(&client, "raise ConnectionError('refused')").await;
        assert_eq!(result["exit_code"], 1);
        assert_has(&result["stderr"], "ConnectionError: refused");
    }
    let keeps_a_file = "import os; print(os.listdir(), 'é'); open('kept', 'w')";
    for _ in 0..2 {
        assert_eq!(
            run_code(&client, keeps_a_file).await,
            json!({"stdout": "[] é\n", "stderr": "", "exit_code": 0, "stopped": null})
        );
    }
    let floods = "import sys\nfor _ in range(10**6): print('x' * 99, file=sys.stderr)";
    let result = run_code(&client, floods).await;
    assert_eq!(result["stopped"], "output");
    assert_eq!(result["stderr"].as_str().unwrap().len(), 32 << 10);

    let too_long = json!({"code": "", "timeout": 11});
    assert_eq!(client.call("run_python", too_long).await["isError"], true);
}

#[tokio::test]
async fn no_process_outlives_the_time_limit_or_a_killed_runner() {
    use std::process::Stdio;
    use tokio::io::AsyncWriteExt;

    for is_killed in [false, true] {
        let name = format!("script-{}", free_port());
        // It takes a name (PR_SET_NAME), and gives up its death signal (PR_SET_PDEATHSIG).
        let code = format!(
            "import ctypes, os, time\nprctl = ctypes.CDLL(None).prctl\nprctl(1, 0)\n\
             prctl(15, b'{name}')\nos.close(1); os.close(2); time.sleep(90)"
        );
        let mut runner = tokio::process::Command::new(python())
            .arg(repository(RUNNER))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let params = json!({"code": code, "timeout": if is_killed { 10 } else { 1 }});
        let mut stdin = runner.stdin.take().unwrap();
        stdin
            .write_all(params.to_string().as_bytes())
            .await
            .unwrap();
        drop(stdin);
        if is_killed {
            let pid = until_some("the script to start", async || process_named(&name)).await;
            runner.kill().await.unwrap();
            until("the script to end", async || !is_running(pid)).await;
        } else {
            let output = runner.wait_with_output().await.unwrap();
            let result: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(result["stopped"], "wall time");
            assert_eq!(process_named(&name), None);
        }
    }
}
