//! The stdio transport: the server is a child process, and each line on its stdin or stdout is one
//! message. It is started once, and never restarted from here.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::handler::{Handler, ResponseSink, receive};
use super::message::{RequestId, RpcResult, split_batch};
use super::pending::PendingRequests;
use crate::check::Fault;
use crate::model::CommandCall;
use crate::transport::command::spawn;
use crate::transport::process::{Pipes, ProcessGroup, describe_exit, read_tail};
use crate::wire::Reason;

const MAX_QUEUED_MESSAGES: usize = 64;
/// The wait at each step of a shutdown: after stdin is closed, after SIGTERM, and for the last
/// output.
const SHUTDOWN_STEP_TIMEOUT: Duration = Duration::from_millis(700);

/// A running server. Dropping it ends the server.
pub(crate) struct StdioTransport {
    pending: Arc<PendingRequests>,
    stdin: Arc<StdinQueue>,
    /// Cancelled to make the [`ServerTask`] shut the server down.
    stop: DropGuard,
    /// Cancelled once that task has ended.
    ended: CancellationToken,
}

impl StdioTransport {
    pub(crate) fn start(
        call: &CommandCall,
        handler: Arc<dyn Handler>,
        pending: PendingRequests,
    ) -> Result<Self, Fault> {
        let (group, pipes) = spawn(call)?;
        let (sender, queued_lines) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let transport = Self {
            pending: Arc::new(pending),
            stdin: Arc::new(StdinQueue(sender)),
            stop: CancellationToken::new().drop_guard(),
            ended: CancellationToken::new(),
        };
        let task = ServerTask {
            pending: transport.pending.clone(),
            stdin: transport.stdin.clone(),
            handler,
            stop: transport.stop.token().clone(),
            _ended: transport.ended.clone().drop_guard(),
        };
        tokio::spawn(task.run(group, pipes, queued_lines));
        Ok(transport)
    }

    /// Waits for room in the queue, and then for the response. The caller's deadline covers both.
    pub(crate) async fn request(
        &self,
        id: RequestId,
        message: String,
        max_bytes: usize,
    ) -> RpcResult {
        let response = self.pending.register(id, max_bytes);
        // This fails only if the server has ended, and `response` then says how.
        let _ = self.stdin.0.send(into_line(message)).await;
        response.await
    }

    pub(crate) fn notify(&self, message: String) -> Result<(), Fault> {
        self.stdin.try_send(message)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.pending.is_closed() || self.stop.token().is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.pending.closed().await;
    }

    /// Shuts the server down. Gives how it ended, with the end of its stderr as evidence.
    pub(crate) async fn close(&self) -> Option<Fault> {
        self.stop.token().cancel();
        self.ended.cancelled().await;
        self.pending.close_reason()
    }
}

/// The lines that wait to be written to the server.
struct StdinQueue(mpsc::Sender<String>);

impl StdinQueue {
    /// Fails rather than wait for room. A notification or a response has no deadline, and waiting
    /// while the server's output goes unread could deadlock the two.
    fn try_send(&self, message: String) -> Result<(), Fault> {
        self.0
            .try_send(into_line(message))
            .map_err(|_| Fault::new(Reason::Unreachable, "the server is not reading its input"))
    }
}

impl ResponseSink for StdinQueue {
    fn send_response(&self, response: String) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(async { self.try_send(response) })
    }
}

/// Raw JSON from a caller may span several lines. A line break in JSON can only be whitespace
/// between tokens, so a space in its place changes nothing.
pub(super) fn into_line(mut message: String) -> String {
    if message.contains('\n') || message.contains('\r') {
        message = message.replace(['\n', '\r'], " ");
    }
    message.push('\n');
    message
}

/// The task that owns the process and its pipes.
struct ServerTask {
    pending: Arc<PendingRequests>,
    stdin: Arc<StdinQueue>,
    handler: Arc<dyn Handler>,
    stop: CancellationToken,
    _ended: DropGuard,
}

impl ServerTask {
    async fn run(self, group: ProcessGroup, pipes: Pipes, queued_lines: mpsc::Receiver<String>) {
        let mut stderr_tail = Vec::new();
        let how_it_ended = {
            let stdout_closed = CancellationToken::new();
            let read_stdout = async {
                self.read_lines(pipes.stdout).await;
                stdout_closed.cancel();
            };
            let read_stderr = read_tail(pipes.stderr, &mut stderr_tail);
            let mut reading = pin!(async { tokio::join!(read_stdout, read_stderr) });
            let mut running = pin!(async {
                let mut group = group;
                tokio::select! {
                    _ = group.wait() => {}
                    () = write_lines(pipes.stdin, queued_lines) => {}
                    () = stdout_closed.cancelled() => {}
                    () = self.stop.cancelled() => {}
                }
                // That dropped stdin, and closing it is how MCP asks a server to exit.
                shut_down(group).await
            });
            tokio::select! {
                _ = &mut reading => running.await,
                how_it_ended = &mut running => {
                    let _ = timeout(SHUTDOWN_STEP_TIMEOUT, reading).await;
                    how_it_ended
                }
            }
        };
        let fault = Fault::new(Reason::Unreachable, format!("the server {how_it_ended}"));
        self.pending
            .close(fault.with_evidence_tail(String::from_utf8_lossy(&stderr_tail)));
    }

    /// Takes in each line as a message. A line that passes the size limit is skipped to its end.
    async fn read_lines(&self, stdout: ChildStdout) {
        let mut stdout = BufReader::new(stdout);
        let mut line = Vec::new();
        let mut is_skipping = false;
        while let Ok(buffer) = stdout.fill_buf().await
            && !buffer.is_empty()
        {
            let newline = memchr::memchr(b'\n', buffer);
            let taken = newline.map_or(buffer.len(), |index| index + 1);
            if !is_skipping {
                line.extend_from_slice(&buffer[..taken]);
            }
            stdout.consume(taken);
            if line.len() > self.pending.max_message_bytes() {
                line = Vec::new();
                is_skipping = true;
                self.pending.fail_as_too_large();
            }
            if newline.is_some() {
                is_skipping = false;
                let text = std::mem::take(&mut line);
                for message in split_batch(&text) {
                    if let Some(response) =
                        receive(message, None, &*self.handler, &self.stdin).await
                    {
                        self.pending.complete(response);
                    }
                }
            }
        }
    }
}

async fn write_lines(mut stdin: ChildStdin, mut queued_lines: mpsc::Receiver<String>) {
    while let Some(line) = queued_lines.recv().await {
        if stdin.write_all(line.as_bytes()).await.is_err() {
            return;
        }
    }
}

/// Gives the server a moment to exit by itself, then terminates it. Says how it ended.
async fn shut_down(mut group: ProcessGroup) -> String {
    let exit = timeout(SHUTDOWN_STEP_TIMEOUT, group.wait()).await;
    group.terminate(SHUTDOWN_STEP_TIMEOUT).await;
    match exit {
        Ok(Ok(status)) => describe_exit(status),
        _ => "stopped answering".to_owned(),
    }
}
