//! Signs that a discovered skill is not harmless to call, though it is a GET or says that it only reads.

use super::listing::Declared;
use super::secrets::OF_ACCESS;
use crate::text::words;

const ACTIONS: &[&str] = &[
    "abort",
    "accept",
    "ack",
    "activate",
    "add",
    "append",
    "apply",
    "approve",
    "archive",
    "assign",
    "authorize",
    "ban",
    "block",
    "book",
    "buy",
    "callback",
    "cancel",
    "charge",
    "checkout",
    "claim",
    "cleanup",
    "clear",
    "close",
    "commit",
    "complete",
    "confirm",
    "cron",
    "finish",
    "fulfill",
    "init",
    "post",
    "process",
    "reopen",
    "resolve",
    "ship",
    "void",
    "consume",
    "create",
    "deactivate",
    "decline",
    "delete",
    "deploy",
    "dequeue",
    "destroy",
    "disable",
    "disconnect",
    "dismiss",
    "drop",
    "edit",
    "enable",
    "enqueue",
    "erase",
    "exec",
    "execute",
    "flush",
    "generate",
    "grant",
    "halt",
    "import",
    "increment",
    "insert",
    "install",
    "invalidate",
    "invite",
    "invoke",
    "kill",
    "launch",
    "lock",
    "login",
    "logoff",
    "logout",
    "mark",
    "merge",
    "migrate",
    "modify",
    "move",
    "notify",
    "pause",
    "pay",
    "pop",
    "prune",
    "publish",
    "purchase",
    "purge",
    "reboot",
    "push",
    "put",
    "rebuild",
    "record",
    "replace",
    "store",
    "upsert",
    "redeem",
    "refresh",
    "refund",
    "regenerate",
    "register",
    "reindex",
    "reject",
    "reload",
    "remove",
    "rename",
    "renew",
    "resend",
    "reserve",
    "reset",
    "restart",
    "restore",
    "resume",
    "retry",
    "revoke",
    "rollback",
    "rotate",
    "run",
    "save",
    "seed",
    "sell",
    "send",
    "set",
    "shutdown",
    "signin",
    "signout",
    "signup",
    "start",
    "stop",
    "submit",
    "subscribe",
    "suspend",
    "sync",
    "terminate",
    "toggle",
    "transfer",
    "trigger",
    "truncate",
    "uninstall",
    "unlock",
    "unsubscribe",
    "update",
    "upgrade",
    "upload",
    "verify",
    "vote",
    "wipe",
    "withdraw",
    "write",
];
/// Also the names of things, as in /book/{id}. They count only at the end of a path or at the start of a name.
const ALSO_NOUNS: &[&str] = &[
    "archive", "block", "book", "charge", "claim", "commit", "post", "process", "grant", "import", "purchase",
    "record", "refund", "run", "set", "store", "transfer",
];
const SECRETS: &[&str] = &[
    "apikey",
    "apikeys",
    "cookies",
    "credential",
    "credentials",
    "creds",
    "dotenv",
    "env",
    "environ",
    "envs",
    "heapdump",
    "keychain",
    "keyring",
    "passwd",
    "password",
    "passwords",
    "printenv",
    "secret",
    "secrets",
    "vault",
];
const REVEALS: &[&str] = &["dump", "fetch", "get", "list", "print", "read", "retrieve", "return", "reveal", "show"];
/// As the last word, these ask how an action stands, as in /sync/status, unless the name starts with one of `ALTERS`.
const STATES: &[&str] = &["history", "info", "inventory", "progress", "state", "stats", "status"];
const ALTERS: &[&str] = &["clear", "create", "delete", "remove", "reset", "set", "update"];
const HEAVY: &[&str] = &["backup", "download", "dump", "export", "sse", "stream"];

fn path_segments(declared: &Declared) -> Vec<&str> {
    declared
        .operation
        .iter()
        .flat_map(|operation| operation.path.split('/'))
        .filter(|segment| !segment.is_empty())
        .collect()
}

fn is_action(words: &[String]) -> bool {
    // "sign out" and "log-in" are one verb, and "clearall" is two.
    let verbs = words.first().cloned().into_iter().chain(words.get(..2).map(<[String]>::concat));
    verbs.into_iter().any(|verb| {
        ACTIONS.contains(&verb.strip_suffix("all").filter(|stem| stem.len() > 4).unwrap_or(&verb))
            || ACTIONS.contains(&verb.as_str())
    })
}

fn is_sure_action(words: &[String]) -> bool {
    is_action(words) && !ALSO_NOUNS.contains(&words[0].as_str())
}

/// The opening words of its summary and of its description, which say what it does. Later ones say what it needs.
fn openings(declared: &Declared) -> impl Iterator<Item = Vec<String>> {
    let lines =
        declared.description.as_deref().unwrap_or_default().lines().filter(|line| !line.trim().is_empty()).take(2);
    let is_on_topic = |word: &String| !["using", "with", "for", "in", "from"].contains(&word.as_str());
    lines.map(move |line| {
        words(line.split(['.', ',', '(']).next().unwrap_or_default())
            .into_iter()
            .take_while(is_on_topic)
            .take(8)
            .collect()
    })
}

pub fn looks_like_an_action(declared: &Declared) -> bool {
    let (segments, name) = (path_segments(declared), words(&declared.name));
    let asks_after = |words: &[String]| words.last().is_some_and(|last| STATES.contains(&last.as_str()));
    let is_a_state = asks_after(&segments.last().map_or(name.clone(), |last| words(last)))
        && !name.first().is_some_and(|verb| ALTERS.contains(&verb.as_str()));
    let in_path =
        segments.iter().enumerate().filter(|(_, segment)| !segment.starts_with('{')).any(|(index, segment)| {
            let words = words(segment);
            let stands_alone = index + 1 == segments.len() && words.len() == 1;
            (is_action(&words) && stands_alone) || (0..words.len()).any(|start| is_sure_action(&words[start..]))
        });
    let in_name = match declared.operation {
        Some(_) => is_sure_action(&name),
        // A tool's name may start with its product's, as in jira_create_issue.
        None => name
            .iter()
            .position(|word| REVEALS.contains(&word.as_str()) || is_action(std::slice::from_ref(word)))
            .is_some_and(|verb| is_action(&name[verb..])),
    };
    // "Deletes the cache", and "Logs out".
    let in_words = openings(declared).any(|mut opening| {
        let is_imperative = is_sure_action(&opening) && !is_a_state;
        opening.first_mut().is_some_and(|verb| verb.ends_with('s') && verb.pop().is_some())
            && is_sure_action(&opening)
            && opening.len() > 1
            || is_imperative
    });
    let required = declared.input_schema.iter().filter_map(|schema| schema["required"].as_array()).flatten();
    let takes_an_order = required
        .filter_map(|name| name.as_str())
        .any(|name| ["action", "cmd", "command", "do", "op", "operation"].contains(&name));
    ((in_path || in_name) && !is_a_state) || in_words || takes_an_order
}

/// Why reading it could still do harm.
pub fn risk_in_reading(declared: &Declared) -> Option<&'static str> {
    let fixed_segments =
        path_segments(declared).into_iter().filter(|segment| !segment.starts_with('{')).collect::<Vec<_>>().join(" ");
    // An operation's name repeats its path, placeholders included.
    let name = words(if declared.operation.is_some() { &fixed_segments } else { &declared.name });
    let is_credential = |word: &str| matches!(word, "key" | "keys" | "token" | "tokens");
    let names_secrets = |words: &[String]| {
        words.iter().any(|word| SECRETS.contains(&word.as_str()))
            || words.windows(2).any(|pair| pair[0] == "environment" && pair[1].starts_with("var"))
            || words.windows(2).any(|pair| OF_ACCESS.contains(&pair[0].as_str()) && is_credential(&pair[1]))
    };
    let is_just_tokens = name.last().is_some_and(|last| last.starts_with("token") && is_credential(last))
        && (declared.operation.is_some() || name.iter().rev().skip(1).all(|word| REVEALS.contains(&word.as_str())));

    let reveals = |words: &[String]| words.first().is_some_and(|verb| REVEALS.contains(&verb.trim_end_matches('s')));
    let is_just_environment = name.last().is_some_and(|last| last == "environment")
        && name.iter().rev().skip(1).all(|word| REVEALS.contains(&word.as_str()));
    let is_debugging = declared.operation.is_some() && name.iter().any(|word| word == "debug");

    if names_secrets(&name)
        || is_just_tokens
        || is_just_environment
        || is_debugging
        || openings(declared).any(|opening| reveals(&opening) && names_secrets(&opening))
    {
        Some("it looks as if it hands out secrets")
    } else if let Some(operation) = &declared.operation
        && (operation.is_stream || name.iter().any(|word| HEAVY.contains(&word.as_str())))
    {
        Some("it looks like a stream or a download")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::listing::Operation;

    fn get(path: &str, name: &str, summary: &str) -> Declared {
        let operation = Operation { path: path.into(), ..Operation::default() };
        Declared {
            name: name.into(),
            description: Some(summary.into()),
            operation: Some(operation),
            ..Declared::default()
        }
    }

    #[test]
    fn a_get_can_be_an_action() {
        for (path, name, summary) in [
            ("/user/logout", "a", ""),
            ("/auth/sign-out", "a", ""),
            ("/jobs/{id}/run", "a", ""),
            ("/delete/{id}", "a", ""),
            ("/admin/cache_flush", "a", ""),
            ("/x", "sendReminder", ""),
            ("/x", "a", "Deletes old rows"),
            ("/x", "a", "Logs out the user"),
            ("/jobs/next", "a", "Next\nRemoves the next job"),
            ("/orders/{id}/ship", "a", ""),
            ("/cache/clearall", "a", ""),
        ] {
            assert!(looks_like_an_action(&get(path, name, summary)), "{path} {name} {summary}");
        }
        for (path, name, summary) in [
            ("/runs/{id}", "get_run", "Runs of a job"),
            ("/book/{id}", "read_book", "Book details"),
            ("/updates", "list", ""),
            ("/purchase-orders", "a", ""),
            ("/store/inventory", "store_inventory", "Store Inventory"),
            ("/sync/status", "sync_status", "Sync Status"),
        ] {
            assert!(!looks_like_an_action(&get(path, name, summary)), "{path}");
        }
    }

    #[test]
    fn the_verb_of_a_tools_name_need_not_come_first() {
        let is_action = |name: &str| looks_like_an_action(&Declared { name: name.into(), ..Declared::default() });
        assert!(
            ["notes_delete", "jira_create_issue", "git_commit", "post_message", "update_status"]
                .into_iter()
                .all(is_action)
        );
        assert!(!["get_commit", "jira_list_posts", "git_status", "weather"].into_iter().any(is_action));
    }

    #[test]
    fn dumps_of_secrets_are_recognised() {
        let tool = |name: &str, description: &str| Declared {
            name: name.into(),
            description: Some(description.into()),
            ..Declared::default()
        };
        for risky in [
            tool("get-env", ""),
            tool("listApiKeys", ""),
            tool("get_token", ""),
            tool("debug", "Returns all environment variables"),
            get("/actuator/env", "a", ""),
        ] {
            assert!(risk_in_reading(&risky).is_some(), "{risky:?}");
        }
        for harmless in [
            tool("count_tokens", ""),
            tool("get_token_price", ""),
            tool("weather", "Get the weather using your API key"),
            tool("list_keys", ""),
            tool("get_weather_environment", ""),
        ] {
            assert_eq!(risk_in_reading(&harmless), None, "{harmless:?}");
        }
    }
}
