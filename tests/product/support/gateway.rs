//! Runs `skillwatch gateway`, and speaks to it as an MCP client of either era, in plain JSON.

use std::sync::atomic::AtomicU64;

use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;

use super::*;

/// What `gateway.token` has to be for [`HttpGateway`].
pub const TOKEN: &str = "a-token-for-the-tests-0123456789";
pub const MODERN: &str = "2026-07-28";
pub const OLDER: &str = "2025-11-25";

type Messages = Arc<Mutex<Vec<Value>>>;

/// A running `skillwatch gateway --listen`.
pub struct HttpGateway {
    pub running: Running,
    pub port: u16,
}

impl HttpGateway {
    pub async fn start(project: &Project) -> Self {
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        let running = Running::start(&mut project.command(&["gateway", "--listen", &address]));
        until_listening(port).await;
        Self { running, port }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// A client of this revision, which has made its handshake.
    pub async fn client(&self, revision: &str, capabilities: Value) -> McpClient {
        let pipe = Pipe::Http {
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            url: self.url("/mcp"),
            session: Mutex::default(),
        };
        McpClient::open(pipe, Messages::default(), revision, capabilities).await
    }

    pub async fn metrics(&self) -> String {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = http.get(self.url("/metrics")).bearer_auth(TOKEN);
        request.send().await.unwrap().text().await.unwrap()
    }
}

enum Pipe {
    Stdio {
        child: Box<Child>,
        stdin: tokio::sync::Mutex<ChildStdin>,
        log: Arc<Mutex<Vec<String>>>,
    },
    Http {
        http: reqwest::Client,
        url: String,
        session: Mutex<Option<String>>,
    },
}

/// A client that keeps all that it receives, and answers nothing by itself.
pub struct McpClient {
    pipe: Pipe,
    received: Messages,
    last_id: AtomicU64,
    revision: String,
    capabilities: Value,
    /// The result of `initialize` or `server/discover`.
    pub hello: Value,
}

impl McpClient {
    /// Starts `skillwatch gateway` on stdio, as a client of 2025-11-25 with no capabilities.
    pub async fn stdio(project: &Project) -> Self {
        Self::spawn(project.command(&["gateway"]), OLDER, json!({})).await
    }

    /// Starts any MCP server on stdio.
    pub async fn spawn(mut command: Command, revision: &str, capabilities: Value) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = Box::new(command.spawn().unwrap());
        let log = Arc::<Mutex<Vec<String>>>::default();
        tokio::spawn(capture_lines(child.stderr.take().unwrap(), log.clone()));
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let received = Messages::default();
        let sink = received.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                let message = serde_json::from_str(&line).expect("stdout holds only JSON");
                sink.lock().unwrap().push(message);
            }
        });
        let stdin = child.stdin.take().unwrap().into();
        let pipe = Pipe::Stdio { child, stdin, log };
        Self::open(pipe, received, revision, capabilities).await
    }

    async fn open(pipe: Pipe, received: Messages, revision: &str, capabilities: Value) -> Self {
        let mut client = Self {
            pipe,
            received,
            last_id: AtomicU64::new(0),
            revision: revision.into(),
            capabilities: capabilities.clone(),
            hello: Value::Null,
        };
        if revision == MODERN {
            client.hello = client.result("server/discover", json!({})).await;
            return client;
        }
        let info = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": info});
        client.hello = client.result("initialize", hello).await;
        client.notify("notifications/initialized", json!({})).await;
        if let Pipe::Http { http, url, session } = &client.pipe {
            let session = session.lock().unwrap().clone().unwrap();
            let request = http.get(url).bearer_auth(TOKEN);
            let response = request.header("mcp-session-id", session).send().await;
            tokio::spawn(read_reply(response.unwrap(), client.received.clone()));
        }
        client
    }

    /// Sends a message as it is.
    pub async fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        match &self.pipe {
            Pipe::Stdio { stdin, .. } => {
                let line = format!("{message}\n");
                stdin.lock().await.write_all(line.as_bytes()).await.unwrap();
            }
            Pipe::Http { http, url, session } => {
                let params = &message["params"];
                let name = ["name", "uri", "taskId"].map(|key| params[key].as_str());
                let id = session.lock().unwrap().clone();
                let headers = [
                    ("accept", Some("application/json, text/event-stream")),
                    ("mcp-protocol-version", Some(self.revision.as_str())),
                    ("mcp-session-id", id.as_deref()),
                    ("mcp-method", message["method"].as_str()),
                    ("mcp-name", name.into_iter().flatten().next()),
                ];
                let mut request = http.post(url).bearer_auth(TOKEN).json(&message);
                for (name, value) in headers {
                    if let Some(value) = value {
                        request = request.header(name, value);
                    }
                }
                let received = self.received.clone();
                if message["id"].is_number() && message["method"] != "initialize" {
                    let reply = request.send();
                    tokio::spawn(async {
                        if let Ok(response) = reply.await {
                            read_reply(response, received).await;
                        }
                    });
                    return;
                }
                let response = request.send().await.unwrap();
                if let Some(id) = response.headers().get("mcp-session-id") {
                    *session.lock().unwrap() = Some(id.to_str().unwrap().into());
                }
                read_reply(response, received).await;
            }
        }
    }

    pub async fn notify(&self, method: &str, params: Value) {
        self.send(json!({"method": method, "params": params})).await;
    }

    /// Sends a request without waiting for its response, and gives its id.
    pub async fn begin(&self, method: &str, mut params: Value) -> u64 {
        if self.revision == MODERN {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            meta["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        self.send(json!({"id": id, "method": method, "params": params}))
            .await;
        id
    }

    /// Waits for the whole response to a request.
    pub async fn response(&self, id: u64) -> Value {
        let is_it = |message: &Value| message["id"] == id && message["method"].is_null();
        self.take(&format!("response {id}"), is_it).await
    }

    /// The whole response, with its `result` or `error`.
    pub async fn request(&self, method: &str, params: Value) -> Value {
        self.response(self.begin(method, params).await).await
    }

    /// The result of a request that must not get a JSON-RPC error.
    pub async fn result(&self, method: &str, params: Value) -> Value {
        let mut response = self.request(method, params).await;
        assert!(response["error"].is_null(), "{method}: {response}");
        response["result"].take()
    }

    /// The result of a tool.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let params = json!({"name": tool, "arguments": arguments});
        self.result("tools/call", params).await
    }

    /// What `search_tools` finds, which must be the same in its text and in its structure.
    pub async fn search(&self, query: &str) -> Value {
        let result = self.call("search_tools", json!({"query": query})).await;
        let found = serde_json::from_str(&text_of(&result)).unwrap_or_else(|_| panic!("{result}"));
        assert_eq!(result["structuredContent"], found);
        found
    }

    /// The result of a tool that is called through `call_tool`.
    pub async fn call_found(&self, tool: &str, arguments: Value) -> Value {
        let wrapped = json!({"name": tool, "arguments": arguments});
        self.call("call_tool", wrapped).await
    }

    pub async fn tools(&self) -> Vec<Value> {
        let result = self.result("tools/list", json!({})).await;
        result["tools"].as_array().unwrap().clone()
    }

    pub async fn tool_names(&self) -> Vec<String> {
        let name = |tool: &Value| tool["name"].as_str().unwrap().to_owned();
        self.tools().await.iter().map(name).collect()
    }

    /// Waits until the tool is listed.
    pub async fn until_listed(&self, tool: &str) {
        until(&format!("the tool {tool}"), async || {
            self.tool_names().await.iter().any(|name| name == tool)
        })
        .await;
    }

    /// Waits for a notification or a request with this method, and takes it out of those kept.
    pub async fn next(&self, method: &str) -> Value {
        self.take(method, |message| message["method"] == method)
            .await
    }

    /// Whether a message with this method has come, and has not been taken.
    pub fn has_received(&self, method: &str) -> bool {
        let received = self.received.lock().unwrap();
        received.iter().any(|message| message["method"] == method)
    }

    /// Answers a request that [`Self::next`] gave.
    pub async fn respond(&self, request: &Value, result: Value) {
        self.send(json!({"id": request["id"], "result": result}))
            .await;
    }

    async fn take(&self, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        until_some(what, async || {
            let mut received = self.received.lock().unwrap();
            let index = received.iter().position(&is_it)?;
            Some(received.remove(index))
        })
        .await
    }

    /// What a server on stdio has written to stderr.
    pub fn log(&self) -> String {
        match &self.pipe {
            Pipe::Stdio { log, .. } => log.lock().unwrap().join("\n"),
            Pipe::Http { .. } => String::new(),
        }
    }

    /// The process id of a server on stdio.
    pub fn pid(&self) -> u32 {
        let Pipe::Stdio { child, .. } = &self.pipe else {
            panic!("the server is not on stdio");
        };
        child.id().unwrap()
    }

    /// Ends the session over HTTP.
    pub async fn end_session(&self) {
        let Pipe::Http { http, url, session } = &self.pipe else {
            panic!("the server is not on HTTP");
        };
        let session = session.lock().unwrap().clone().unwrap();
        let request = http.delete(url).bearer_auth(TOKEN);
        let response = request.header("mcp-session-id", session).send().await;
        assert!(response.unwrap().status().is_success());
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let unread = json!(*self.received.lock().unwrap());
            eprintln!("--- unread: {unread}\n--- stderr:\n{}", self.log());
        }
    }
}

/// The text blocks of a tool result, joined.
pub fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    texts.join("\n")
}

/// Keeps the messages of a JSON body, or of a stream of events.
async fn read_reply(mut response: reqwest::Response, received: Messages) {
    let mut buffer = Vec::new();
    let keep = |line: &[u8]| {
        if let Ok(message) = serde_json::from_slice(line.strip_prefix(b"data:").unwrap_or(line)) {
            received.lock().unwrap().push(message);
        }
    };
    let media_type = response.headers().get("content-type");
    let is_stream = media_type.is_some_and(|it| it == "text/event-stream");
    while let Ok(Some(chunk)) = response.chunk().await {
        buffer.extend(chunk);
        while is_stream && let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            keep(buffer.drain(..=end).as_slice());
        }
    }
    keep(&buffer);
}

/// The JSON that a published client's script prints.
pub async fn printed_by(mut client: Command) -> Value {
    let output = tokio::time::timeout(DEADLINE, client.kill_on_drop(true).output());
    let output = output.await.unwrap().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{log}"))
}

/// The settings of an odd_mcp.py with these tools, which runs in the project's folder `name`.
pub fn odd_server(project: &Project, name: &str, tools: Value) -> Value {
    project.write(
        &format!("{name}/server.json"),
        json!({"tools": tools}).to_string(),
    );
    let command = json!([python(), repository("tests/parts/odd_mcp.py")]);
    json!({"command": command, "cwd": project.path(name)})
}
