//! Runs the skillwatch binary as a user would: from a folder with a config and probe files.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use tokio::process::Command;

use super::*;

/// A temporary folder with a config and probe files, from which the binary is run.
pub struct Project {
    folder: tempfile::TempDir,
    home: tempfile::TempDir,
    /// The port of the private NATS server that the daemon starts.
    pub nats_port: u16,
    /// The port of the daemon's status page and API.
    pub web_port: u16,
    /// Environment variables that every command gets.
    pub env: Vec<(String, String)>,
}

/// The exit code and output of a command that has finished.
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Its standard output, parsed as JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.stdout, self.stderr))
    }

    /// The result for one skill in the output of `probe --json`.
    pub fn result(&self, skill: &str) -> Value {
        self.results()
            .into_iter()
            .find(|result| result["skill"] == skill)
            .unwrap_or_else(|| panic!("no {skill} in {}", self.stdout))
    }

    /// All the results in the output of `probe --json`.
    pub fn results(&self) -> Vec<Value> {
        self.json()["results"].as_array().unwrap().clone()
    }

    /// Asserts that the skill's result has this verdict, and a message that contains `in_message`.
    /// A verdict is the outcome and then the reason, if any, as in `pass` or `fail auth`.
    #[track_caller]
    pub fn expect(&self, skill: &str, verdict: &str, in_message: &str) {
        let result = self.result(skill);
        let got = format!(
            "{} {}",
            result["outcome"].as_str().unwrap(),
            result["reason"].as_str().unwrap_or_default()
        );
        assert_eq!(got.trim(), verdict, "{result}");
        assert_has(result["message"].as_str().unwrap(), in_message);
    }
}

impl Project {
    /// A project with no files, not even a config.
    pub fn empty() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            home: tempfile::tempdir().unwrap(),
            nats_port: free_port(),
            web_port: free_port(),
            env: Vec::new(),
        }
    }

    /// A project with these skills, and the base config that `configure` describes.
    pub fn new(skills: Value) -> Self {
        let project = Self::empty();
        project.configure(json!({}));
        project.set_skills(&skills);
        project
    }

    /// Rewrites the config. The base uses the project's own ports and probes four times a second,
    /// and each top-level key of `settings` is added to it or replaces one.
    pub fn configure(&self, settings: Value) {
        let mut config = json!({
            "listen": format!("127.0.0.1:{}", self.web_port),
            "nats": {"port": self.nats_port},
            "defaults": {"interval": "250ms"},
        });
        config
            .as_object_mut()
            .unwrap()
            .extend(settings.as_object().unwrap().clone());
        // The daily digest follows the wall clock, and would reach a test that runs at that moment.
        if let Some(alerts) = config.get_mut("alerts").and_then(Value::as_object_mut) {
            alerts.entry("digest").or_insert("off".into());
        }
        self.write("skillwatch.yaml", format!("{config:#}"));
    }

    /// Rewrites the probe file with one manifest or a list of them.
    pub fn set_skills(&self, skills: &Value) {
        self.write("probes/skills.json", format!("{skills:#}"));
    }

    /// Adds an environment variable for every later command.
    pub fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The absolute path of a file in the project.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file atomically, because a running program may be reading it.
    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(".new"), text).unwrap();
        std::fs::rename(self.path(".new"), self.path(name)).unwrap();
    }

    /// The text of a file, which is empty if the file does not exist.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// The URL of `path` on the daemon's web server.
    pub fn web_url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.web_port)
    }

    /// The URL of the daemon's private NATS server, without credentials.
    pub fn nats_url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.nats_port)
    }

    /// Connects to the private NATS server with the login in `state/router.url`. Reports only count
    /// towards a status when they are sent with that login.
    pub async fn connect_as_router(&self) -> async_nats::Client {
        until_listening(self.nats_port).await;
        let url: async_nats::ServerAddr = self.read("state/router.url").trim().parse().unwrap();
        let (user, password) = (
            url.username().unwrap().into(),
            url.password().unwrap().into(),
        );
        async_nats::ConnectOptions::with_user_and_password(user, password)
            .connect(self.nats_url())
            .await
            .unwrap()
    }

    /// A command that runs skillwatch in this project, with the installed parts on its `PATH`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_within(&[], arguments)
    }

    /// Like `command`, but runs skillwatch through `wrapper`, such as `prlimit` or `unshare`.
    pub fn command_within(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_skillwatch")], arguments].concat();
        let mut command = Command::new(words[0]);
        let path = format!(
            "{}:{}:{}",
            part("bin"),
            part("python/bin"),
            std::env::var("PATH").unwrap()
        );
        command
            .args(&words[1..])
            .current_dir(self.folder.path())
            .env_remove("SKILLWATCH_CONFIG")
            // Clients' configs and logins are looked for in the home folder.
            .env("HOME", self.home.path())
            .env_remove("XDG_CONFIG_HOME")
            .env_remove("XDG_STATE_HOME")
            .env_remove("XDG_CACHE_HOME")
            .env("PATH", path);
        command.envs(self.env.iter().cloned()).kill_on_drop(true);
        command
    }

    /// Runs skillwatch with these arguments, and waits for it to exit.
    pub async fn run(&self, arguments: &[&str]) -> Ran {
        let output = tokio::time::timeout(2 * DEADLINE, self.command(arguments).output())
            .await
            .unwrap()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Probes every skill once without a daemon, and asks for JSON that includes the replies.
    pub async fn probe(&self) -> Ran {
        self.run(&["probe", "--json", "-v"]).await
    }

    /// Starts the daemon, and waits until it logs that it is watching its skills.
    pub async fn start(&self) -> Daemon<'_> {
        let running = Running::start(&mut self.command(&["run"]));
        running.until_it_says("watching").await;
        Daemon {
            project: self,
            running,
        }
    }

    /// The text of every file below `folder`.
    pub fn contents_of(&self, folder: &Path) -> String {
        let text_of = |path: PathBuf| {
            if path.is_dir() {
                self.contents_of(&path)
            } else {
                self.read(path.to_str().unwrap())
            }
        };
        std::fs::read_dir(self.folder.path().join(folder))
            .unwrap()
            .map(|entry| text_of(entry.unwrap().path()))
            .collect()
    }
}

/// A running `skillwatch run`. It dereferences to `Running` for its output and for signals.
pub struct Daemon<'a> {
    project: &'a Project,
    running: Running,
}

impl Daemon<'_> {
    /// The output of `status --json`, which describes the daemon and all of its skills.
    pub async fn overview(&self) -> Value {
        self.project.run(&["status", "--json"]).await.json()
    }

    /// The skill's current status record, or null if the daemon has no such skill.
    pub async fn record(&self, skill: &str) -> Value {
        let skills = self.overview().await["skills"].as_array().unwrap().clone();
        skills
            .into_iter()
            .find(|record| record["skill"] == skill)
            .unwrap_or_default()
    }

    /// Waits until the skill has this verdict, and returns its record. A verdict is a status and
    /// optionally a reason, as in `normal` or `faulty auth`.
    pub async fn until_is(&self, skill: &str, verdict: &str) -> Value {
        let is_it = |record: &Value| {
            verdict
                .split(' ')
                .zip([&record["status"], &record["reason"]])
                .all(|(wanted, got)| got == wanted)
        };
        until_some(&format!("{skill} to be {verdict}"), async || {
            Some(self.record(skill).await).filter(is_it)
        })
        .await
    }

    /// The statuses that the skill has changed to, oldest first. Drift events are left out.
    pub async fn history(&self, skill: &str) -> Vec<String> {
        let report = self.project.run(&["status", "--json", skill]).await.json();
        let events = report["skills"][0]["history"]["events"]
            .as_array()
            .unwrap()
            .iter()
            .rev();
        events
            .filter(|event| event.get("changes").is_none())
            .map(|event| event["status"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Sends SIGHUP, and waits until the daemon logs that it has reloaded or refused to.
    pub async fn reload(&self) {
        let reloads = || {
            self.output().matches("reloaded;").count()
                + self.output().matches("reload was refused").count()
        };
        let before = reloads();
        self.signal(Signal::HUP);
        until("the reload", async || reloads() > before).await;
    }

    /// Sends SIGTERM, and asserts that the daemon exits with code 0.
    pub async fn stop(mut self) {
        assert_eq!(self.end(Signal::TERM).await, Some(0));
    }

    /// The process ids and command lines of its children, zombies included.
    pub fn children(&self) -> Vec<(u32, String)> {
        let child = |entry: std::io::Result<std::fs::DirEntry>| {
            let folder = entry.ok()?.path();
            let stat = std::fs::read_to_string(folder.join("stat")).ok()?;
            let is_ours = stat.rsplit_once(") ")?.1.split(' ').nth(1)? == self.pid.to_string();
            is_ours.then(|| {
                Some((
                    stat.split(' ').next()?.parse().ok()?,
                    std::fs::read_to_string(folder.join("cmdline")).ok()?,
                ))
            })?
        };
        std::fs::read_dir("/proc")
            .unwrap()
            .filter_map(child)
            .collect()
    }
}

impl Deref for Daemon<'_> {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl DerefMut for Daemon<'_> {
    fn deref_mut(&mut self) -> &mut Running {
        &mut self.running
    }
}
