//! Starts and supervises the nats-server that the daemon runs for itself when no `nats.url` is set.
//!
//! The server listens on the loopback address only, with the accounts in private.conf. This file
//! manages the process and its passwords, and knows nothing of what is published through it.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use async_nats::ConnectOptions;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::login;
use crate::config::NatsSettings;
use crate::disk::{wait_until_unwritable, why_unwritable};
use crate::model::CommandCall;
use crate::repeats::RepeatFilter;
use crate::text::one_line;
use crate::transport::process::{ProcessGroup, describe_exit};

const PROGRAM: &str = "nats-server";
const CONFIG_TEMPLATE: &str = include_str!("private.conf");
const CONFIG_FILE_NAME: &str = "nats.conf";
/// The user in private.conf who may write status.
const DAEMON_USER: &str = "skillwatch";
/// The user in private.conf whose reports count.
const REPORTER_USER: &str = "reporter";

const START_TIMEOUT: Duration = Duration::from_secs(20);
/// The server of a daemon that was just killed may hold the port a moment longer.
const PORT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the server gets to stop before it is killed.
const STOP_GRACE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The wait before each restart is four times the last, starting from this.
const BASE_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
const MAX_LOG_LINE_CHARS: usize = 500;

/// All that is needed to start the private server, and to start it again with the same logins.
pub(crate) struct PrivateServer {
    program: PathBuf,
    /// The text of its config file, in which only the server's name is left to fill in.
    config: String,
    state_dir: PathBuf,
    address: SocketAddr,
    daemon_password: String,
    reporter_password: String,
}

/// A nats-server process that is listening.
pub(crate) struct RunningServer {
    process: ProcessGroup,
    /// It ends when the server has exited or turned JetStream off, with the last error in its log.
    log_reader: JoinHandle<String>,
    /// The folder that it uses in place of a `state_dir` that takes no writes.
    fallback_dir: Option<TempDir>,
}

/// A user of the private server, with its password.
pub(crate) struct ServerLogin {
    pub user: String,
    pub password: String,
}

impl PrivateServer {
    /// Finds the program and makes up the passwords. It starts nothing and writes nothing.
    pub(crate) fn prepare(nats: &NatsSettings, state_dir: &Path) -> anyhow::Result<Self> {
        let program = find_nats_server(nats.program.as_deref())?;
        let daemon_password = random_password();
        // Routers may read this password only once, so it has to outlast a restart.
        let reporter_password = stored_reporter_password(state_dir).unwrap_or_else(random_password);
        let config = CONFIG_TEMPLATE
            .replace("@PORT@", &nats.port.to_string())
            .replace("@PREFIX@", &nats.prefix)
            .replace("@PASSWORD@", &daemon_password)
            .replace("@REPORTER_PASSWORD@", &reporter_password);
        Ok(Self {
            program,
            config,
            state_dir: state_dir.to_owned(),
            address: (Ipv4Addr::LOCALHOST, nats.port).into(),
            daemon_password,
            reporter_password,
        })
    }

    /// Adds to `options` the login of the one user who may write status.
    pub(super) fn with_daemon_login(&self, options: ConnectOptions) -> ConnectOptions {
        // The usual prefix, `_INBOX`, is exported to the routers' accounts.
        options
            .user_and_password(DAEMON_USER.into(), self.daemon_password.clone())
            .custom_inbox_prefix("_MONITOR")
    }

    /// The user and the password of the routers whose reports count.
    pub(crate) fn reporter_login(&self) -> ServerLogin {
        ServerLogin {
            user: REPORTER_USER.into(),
            password: self.reporter_password.clone(),
        }
    }

    /// Starts the server, and returns once it accepts connections.
    pub(crate) async fn start(&self) -> anyhow::Result<RunningServer> {
        let started = Instant::now();
        self.wait_for_free_port().await?;
        let fallback_dir = self.fallback_dir();
        let folder = fallback_dir
            .as_ref()
            .map_or(&*self.state_dir, TempDir::path);
        self.write_files(folder)?;

        let command = self.command(folder);
        let (mut process, pipes) = ProcessGroup::spawn(&command)
            .with_context(|| format!("cannot start {}", command.argv[0]))?;
        let log_reader = tokio::spawn(read_log(pipes.stderr));
        while TcpStream::connect(self.address).await.is_err() {
            if let Ok(status) = timeout(POLL_INTERVAL, process.wait()).await {
                let exit = describe_exit(status?);
                bail!("{PROGRAM} {exit} at its start: {}", log_reader.await?);
            }
            if started.elapsed() > START_TIMEOUT {
                bail!(
                    "{PROGRAM} did not start listening; run it with `-c nats.conf` in `state_dir` \
                     to see why"
                );
            }
        }
        Ok(RunningServer {
            process,
            log_reader,
            fallback_dir,
        })
    }

    async fn wait_for_free_port(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        while let Err(error) = TcpListener::bind(self.address).await {
            if started.elapsed() > PORT_TIMEOUT {
                bail!(
                    "the private NATS server cannot have port {}: {error}. Set `nats.port` to a \
                     free port, or, if a NATS server of yours is there, set `nats.url: nats://{}`",
                    self.address.port(),
                    self.address
                );
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// A temporary folder, if `state_dir` takes no writes. JetStream does not run without a folder
    /// to write to, even for buckets in memory.
    fn fallback_dir(&self) -> Option<TempDir> {
        let why = why_unwritable(&self.state_dir)?;
        let folder = [std::env::temp_dir(), "/dev/shm".into()]
            .into_iter()
            .filter(|parent| why_unwritable(parent).is_none())
            .find_map(|parent| TempDir::with_prefix_in("skillwatch-", parent).ok())?;
        tracing::error!(
            "`state_dir` takes no writes ({why}), so until the next start events are kept in {}",
            folder.path().display()
        );
        Some(folder)
    }

    /// Writes the server's config, and the file from which routers take their login.
    fn write_files(&self, folder: &Path) -> anyhow::Result<()> {
        let server_name = login::server_name(&std::path::absolute(folder)?);
        let config = self.config.replace("@NAME@", &server_name);
        write_file(&folder.join(CONFIG_FILE_NAME), 0o600, &config)?;

        let reporter_url = format!(
            "nats://{REPORTER_USER}:{}@{}\n",
            self.reporter_password, self.address
        );
        write_file(&folder.join(login::FILE_NAME), 0o640, &reporter_url)
    }

    fn command(&self, folder: &Path) -> CommandCall {
        CommandCall {
            argv: vec![
                self.program.to_string_lossy().into(),
                "-c".into(),
                CONFIG_FILE_NAME.into(),
            ],
            // By default Go lets its heap double between collections, and the buckets are in it.
            env: BTreeMap::from([("GOGC".into(), "10".into())]),
            folder: folder.to_owned(),
        }
    }

    /// Starts the server again whenever it fails, with exponential backoff. When `stop` is
    /// cancelled, it stops the server and returns.
    pub(crate) async fn supervise(self, first: RunningServer, stop: CancellationToken) {
        let mut last_start = Ok(first);
        let start_errors = RepeatFilter::default();
        let mut backoff = BASE_BACKOFF;
        loop {
            match last_start {
                Ok(mut server) => {
                    start_errors.clear();
                    let started = Instant::now();
                    let failure = stop
                        .run_until_cancelled(self.wait_for_failure(&mut server))
                        .await;
                    server.process.terminate(STOP_GRACE).await;
                    let Some(why) = failure else { return };
                    tracing::error!(
                        "the private {PROGRAM} stopped working, and is started again. {why}"
                    );
                    if started.elapsed() > MAX_BACKOFF {
                        backoff = BASE_BACKOFF;
                    }
                }
                Err(error) if start_errors.is_new(&format!("{error:#}")) => {
                    tracing::error!("{error:#}")
                }
                Err(_) => {}
            }
            backoff = (backoff * 4).min(MAX_BACKOFF);
            let restart = async {
                sleep(backoff).await;
                self.start().await
            };
            let Some(next) = stop.run_until_cancelled(restart).await else {
                return;
            };
            last_start = next;
        }
    }

    /// Resolves when the server has stopped working, with the reason.
    async fn wait_for_failure(&self, server: &mut RunningServer) -> String {
        tokio::select! {
            last_error = &mut server.log_reader => last_error.unwrap_or_default(),
            // On a full disk, nats-server 2.9 stops answering and logs nothing.
            () = wait_until_unwritable(self.state_dir.clone()), if server.fallback_dir.is_none() => {
                "Its disk is full.".to_owned()
            }
        }
    }
}

fn random_password() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

/// The password that the last run gave to routers. Anything but hex is ignored, as the password
/// goes into the config unescaped.
fn stored_reporter_password(state_dir: &Path) -> Option<String> {
    let url = login::read(state_dir)?;
    url.password()
        .filter(|password| hex::decode(password).is_ok())
        .map(String::from)
}

/// Replaces the file's text. A file that is new gets the permissions `mode`.
fn write_file(path: &Path, mode: u32, text: &str) -> anyhow::Result<()> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Copies the server's log to ours until the server exits or turns JetStream off, and returns the
/// last line that was worse than a warning.
async fn read_log(stderr: impl AsyncRead + Unpin) -> String {
    let mut lines = BufReader::new(stderr).lines();
    let mut last_error = String::new();
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::debug!("{PROGRAM}: {}", one_line(&line, MAX_LOG_LINE_CHARS));
        if !line.trim().is_empty() && !line.contains("[INF]") && !line.contains("[WRN]") {
            last_error = one_line(&line, MAX_LOG_LINE_CHARS);
        }
        // The server keeps running without JetStream, so this line is how that shows.
        if line.contains("will be DISABLED") {
            break;
        }
    }
    last_error
}

/// The absolute path of nats-server, or of the `configured` program in its place. The error tells
/// the user how to get one.
pub(crate) fn find_nats_server(configured: Option<&Path>) -> anyhow::Result<PathBuf> {
    let name = configured.unwrap_or(Path::new(PROGRAM));
    let found = if name.components().count() > 1 {
        Some(name.to_owned())
    } else {
        search_path(name)
    };
    if let Some(program) = found
        && program.is_file()
        && let Ok(program) = std::path::absolute(program)
    {
        return Ok(program);
    }
    bail!(
        "{} was not found, and skillwatch publishes status through it. Do one of these:\n  \
         - install it and put it on PATH: `apt install nats-server` (which also starts a service \
         of its own; `systemctl disable --now nats-server` stops that), or a release from \
         https://nats.io/download\n  \
         - set `nats.program` to where it is\n  \
         - set `nats.url` to a server that you already run, with JetStream on",
        name.display()
    )
}

fn search_path(name: &Path) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    // Debian puts nats-server in sbin, which is not on a user's PATH.
    let sbin = ["/usr/sbin", "/usr/local/sbin"].map(PathBuf::from);
    std::env::split_paths(&path)
        .chain(sbin)
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}
