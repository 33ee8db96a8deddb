//! Both ends of the Unix socket in `state_dir`, by which commands reach the daemon.
//!
//! A connection carries one JSON request and one JSON response. The socket's file permissions are
//! the only access control. This module does not know what a request means.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::{ControlRequest, ControlResponse, Query, ask_in_process};

const SOCKET_NAME: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 4 << 20;
const MAX_REQUEST_WAIT: Duration = Duration::from_secs(5);
const MAX_RESPONSE_WAIT: Duration = Duration::from_secs(15);

/// A short path to the socket. A socket's path may have only about 100 bytes, so on Linux it goes
/// through the descriptor of the open folder, and is valid only while this is kept.
struct SocketPath {
    path: PathBuf,
    _folder: File,
}

impl SocketPath {
    fn new(state_dir: &Path) -> io::Result<Self> {
        let folder = File::open(state_dir)?;
        let base = if cfg!(target_os = "linux") {
            format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
        } else {
            state_dir.to_owned()
        };
        Ok(Self {
            path: base.join(SOCKET_NAME),
            _folder: folder,
        })
    }
}

/// Creates the socket. Call it with the folder's lock held: any socket that is there is then a dead
/// daemon's, and is replaced.
pub(crate) fn listen(state_dir: &Path) -> anyhow::Result<UnixListener> {
    bind(state_dir)
        .with_context(|| format!("cannot create {}", state_dir.join(SOCKET_NAME).display()))
}

fn bind(state_dir: &Path) -> io::Result<UnixListener> {
    let socket = SocketPath::new(state_dir)?;
    let _ = std::fs::remove_file(&socket.path);
    let listener = UnixListener::bind(&socket.path)?;
    std::fs::set_permissions(&socket.path, Permissions::from_mode(0o660))?;
    Ok(listener)
}

/// Passes requests on to `queries`, and never ends. `listener` is `None` if the disk was too full
/// for a socket, which is then created as soon as it can be.
pub(crate) async fn serve(
    listener: Option<UnixListener>,
    state_dir: PathBuf,
    queries: mpsc::Sender<Query>,
) {
    let listener = match listener {
        Some(listener) => listener,
        None => bind_when_possible(&state_dir).await,
    };
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = tokio::spawn(serve_connection(stream, queries.clone())),
            // Most likely the process is out of file descriptors.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn bind_when_possible(state_dir: &Path) -> UnixListener {
    loop {
        if let Ok(listener) = bind(state_dir) {
            return listener;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn serve_connection(
    mut stream: UnixStream,
    queries: mpsc::Sender<Query>,
) -> anyhow::Result<()> {
    let mut request = Vec::new();
    let mut limited = (&mut stream).take(MAX_REQUEST_BYTES);
    timeout(MAX_REQUEST_WAIT, limited.read_to_end(&mut request)).await??;
    let response = match serde_json::from_slice(&request) {
        Ok(request) => ask_in_process(&queries, request)
            .await
            .context("stopping")?,
        Err(_) => ControlResponse::Refused(
            "the daemon does not know this request; restart it, so that both are one release"
                .into(),
        ),
    };
    // The records of every skill are too much to encode, or even to free, on the probes' thread.
    let encoded = tokio::task::spawn_blocking(move || serde_json::to_vec(&response)).await??;
    Ok(stream.write_all(&encoded).await?)
}

/// No response came from a daemon, as opposed to one that refuses the request.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(String);

impl Unreachable {
    fn new(state_dir: &Path, error: &io::Error) -> Self {
        let folder = std::path::absolute(state_dir).unwrap_or_else(|_| state_dir.to_owned());
        let folder = folder.display();
        Self(if means_no_daemon(error) {
            format!(
                "no daemon is running with the state directory {folder}; start one with \
                 `skillwatch run`"
            )
        } else if error.kind() == ErrorKind::PermissionDenied {
            format!(
                "you may not use the daemon whose state directory is {folder}; use sudo, or join \
                 the group that owns that folder"
            )
        } else {
            format!("the daemon whose state directory is {folder} did not answer: {error}")
        })
    }
}

fn means_no_daemon(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::NotFound | ErrorKind::ConnectionRefused
    )
}

/// False only if there surely is no daemon. One that this user may not reach still counts.
pub(crate) fn is_listening(state_dir: &Path) -> bool {
    let connected = SocketPath::new(state_dir)
        .and_then(|socket| std::os::unix::net::UnixStream::connect(&socket.path));
    !connected.is_err_and(|error| means_no_daemon(&error))
}

/// Sends a request to the daemon that runs on `state_dir`. A refusal or a failure is an error, and
/// so is getting no response, which is [`Unreachable`].
pub(crate) async fn ask(
    state_dir: &Path,
    request: &ControlRequest,
) -> anyhow::Result<ControlResponse> {
    let limit = match request {
        // A probe takes as long as its skill does.
        ControlRequest::Probe(..) => Duration::MAX,
        _ => MAX_RESPONSE_WAIT,
    };
    let result = timeout(limit, exchange(state_dir, request)).await;
    match result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Ok(ControlResponse::Refused(why) | ControlResponse::Failed(why)) => Err(anyhow!(why)),
        Ok(response) => Ok(response),
        Err(error) => Err(anyhow!(Unreachable::new(state_dir, &error))),
    }
}

async fn exchange(state_dir: &Path, request: &ControlRequest) -> io::Result<ControlResponse> {
    let socket = SocketPath::new(state_dir)?;
    let mut stream = UnixStream::connect(&socket.path).await?;
    stream.write_all(&serde_json::to_vec(request)?).await?;
    stream.shutdown().await?;
    let mut response = Vec::new();
    stream.read_to_end(&mut response).await?;
    Ok(serde_json::from_slice(&response)?)
}
