//! Finds the credentials with which a router's reports count on a daemon's private NATS server.
//!
//! The daemon writes them to a file in its `state_dir`, and encodes the path of that folder in the
//! server's name, which NATS sends to every client before it logs in. So a router that may read the
//! file needs no setting. The password must never be sent to any server but that one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{Auth, ServerAddr, ServerInfo};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;

/// The file in `state_dir` that holds the server's URL, with a user and a password.
pub(crate) const FILE_NAME: &str = "router.url";
/// A private server's name is this, followed by the path of `state_dir` in hexadecimal.
const SERVER_NAME_PREFIX: &str = "skillwatch-";
/// Limits on reading the `INFO` line with which a NATS server greets a client.
const GREETING_WAIT: Duration = Duration::from_secs(2);
const MAX_GREETING_BYTES: u64 = 64 << 10;

/// The name to give the private server of a daemon. `state_dir` must be absolute.
#[cfg(feature = "daemon")]
pub(crate) fn server_name(state_dir: &Path) -> String {
    let path = hex::encode(state_dir.to_string_lossy().as_bytes());
    format!("{SERVER_NAME_PREFIX}{path}")
}

/// The address in `urls`, if it may be a private server: a single local one, without credentials.
pub(super) fn private_address(urls: &str) -> Option<ServerAddr> {
    let address: ServerAddr = urls.trim().parse().ok()?;
    let is_plain = address.scheme() == "nats" && address.username().is_none();
    let is_local = ["127.0.0.1", "localhost"].contains(&address.host());
    (is_plain && is_local).then_some(address)
}

/// The URL with credentials that is stored in `state_dir`, if this user may read it.
pub(crate) fn read(state_dir: &Path) -> Option<ServerAddr> {
    let text = std::fs::read_to_string(state_dir.join(FILE_NAME)).ok()?;
    text.trim().parse().ok()
}

/// The credentials for the server at `address`. They are empty if it is not a private server, or if
/// its file cannot be read.
pub(crate) async fn find_credentials(address: &ServerAddr) -> Auth {
    let mut auth = Auth::new();
    if let Ok(Some(state_dir)) = tokio::time::timeout(GREETING_WAIT, state_dir_of(address)).await
        && let Some(login) = read(&state_dir)
        // A server on another port could name that folder in order to be sent the password.
        && login.port() == address.port()
    {
        auth.username = login.username().map(String::from);
        auth.password = login.password().map(String::from);
    }
    auth
}

/// Connects to a server only to read its name, and decodes the folder in that.
async fn state_dir_of(address: &ServerAddr) -> Option<PathBuf> {
    let stream = TcpStream::connect((address.host(), address.port()))
        .await
        .ok()?;
    // The private server listens only on IPv4, so the same port on IPv6 belongs to someone else.
    if !stream.peer_addr().ok()?.is_ipv4() {
        return None;
    }
    let mut greeting = String::new();
    let mut reader = BufReader::new(stream.take(MAX_GREETING_BYTES));
    reader.read_line(&mut greeting).await.ok()?;
    let info: ServerInfo = serde_json::from_str(greeting.strip_prefix("INFO ")?).ok()?;
    state_dir_named_by(&info)
}

/// The folder in the name of a private server. Any other server has none.
pub(super) fn state_dir_named_by(info: &ServerInfo) -> Option<PathBuf> {
    let path = hex::decode(info.server_name.strip_prefix(SERVER_NAME_PREFIX)?).ok()?;
    String::from_utf8(path).ok().map(PathBuf::from)
}
