//! Signs that a discovered skill is not harmless to call, though it is a GET or says that it only reads.

use super::listing::Declared;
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
    "confirm",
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
    "archive", "block", "book", "charge", "claim", "grant", "import", "purchase", "record", "refund", "run", "set",
    "store", "transfer",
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
    "environment",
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
/// These make a following "key" or "token" a credential.
const OF_ACCESS: &[&str] =
    &["access", "api", "auth", "bearer", "encryption", "oauth", "private", "refresh", "session", "signing", "ssh"];
const REVEALS: &[&str] = &["dump", "fetch", "get", "list", "print", "read", "retrieve", "return", "reveal", "show"];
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
    // "sign out" and "log-in" are one verb.
    let verbs = words.first().cloned().into_iter().chain(words.get(..2).map(<[String]>::concat));
    verbs.into_iter().any(|verb| ACTIONS.contains(&verb.as_str()))
}

pub fn looks_like_an_action(declared: &Declared) -> bool {
    let segments = path_segments(declared);
    let in_path =
        segments.iter().enumerate().filter(|(_, segment)| !segment.starts_with('{')).any(|(index, segment)| {
            let words = words(segment);
            let is_noun_here =
                index + 1 < segments.len() && words.first().is_some_and(|word| ALSO_NOUNS.contains(&word.as_str()));
            (is_action(&words) && !is_noun_here) || (words.len() > 1 && is_sure_action(&words[words.len() - 1..]))
        });
    let summary = declared.operation.as_ref().map(|operation| words(&operation.summary)).unwrap_or_default();
    // "Deletes the cache", and "Logs out".
    let in_summary = summary
        .first()
        .and_then(|verb| verb.strip_suffix('s'))
        .is_some_and(|verb| is_sure_action(&[verb.to_owned(), summary.get(1).cloned().unwrap_or_default()]));
    in_path || in_summary || is_sure_action(&summary) || is_action(&words(&declared.name))
}

fn is_sure_action(words: &[String]) -> bool {
    is_action(words) && !ALSO_NOUNS.contains(&words[0].as_str())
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
            || words.windows(2).any(|pair| OF_ACCESS.contains(&pair[0].as_str()) && is_credential(&pair[1]))
    };
    let is_just_tokens = name.last().is_some_and(|last| last.starts_with("token") && is_credential(last))
        && (declared.operation.is_some() || name.iter().rev().skip(1).all(|word| REVEALS.contains(&word.as_str())));

    // Only the opening words of a description say what comes back. Later ones say what it needs.
    let sentence =
        declared.description.as_deref().unwrap_or_default().split(['.', '\n', ',', '(']).next().unwrap_or_default();
    let opening: Vec<_> = words(sentence)
        .into_iter()
        .take_while(|word| !["using", "with", "for", "in", "from"].contains(&word.as_str()))
        .take(8)
        .collect();
    let reveals = opening.first().is_some_and(|verb| REVEALS.contains(&verb.trim_end_matches('s')));

    if names_secrets(&name) || is_just_tokens || (reveals && names_secrets(&opening)) {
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
        let operation = Operation { path: path.into(), summary: summary.into(), ..Operation::default() };
        Declared { name: name.into(), operation: Some(operation), ..Declared::default() }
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
        ] {
            assert!(looks_like_an_action(&get(path, name, summary)), "{path} {name} {summary}");
        }
        for (path, name, summary) in [
            ("/runs/{id}", "get_run", "Runs of a job"),
            ("/book/{id}", "read_book", "Book details"),
            ("/updates", "list", ""),
        ] {
            assert!(!looks_like_an_action(&get(path, name, summary)), "{path}");
        }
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
        ] {
            assert_eq!(risk_in_reading(&harmless), None, "{harmless:?}");
        }
    }
}
