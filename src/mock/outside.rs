//! Keeps generated values from pointing at a real host: a tool might fetch it, mail it or scan it.

use std::net::IpAddr;

use serde_json::Value;

use super::by_name::nouns;

const HOST_WORDS: &[&str] = &[
    "domain", "email", "endpoint", "host", "hostname", "href", "ip", "link", "site", "uri", "url", "webhook", "website",
];
/// Endings that make a dotted word a host even where it could be a file name.
const COMMON_DOMAINS: &[&str] = &[
    "ai", "app", "biz", "cloud", "cn", "co", "com", "de", "dev", "edu", "eu", "fr", "gov", "info", "internal", "io",
    "jp", "local", "me", "net", "org", "ru", "uk", "us", "xyz",
];

/// Whether a parameter with this name takes a place on a network.
pub fn names_a_host(name: &str) -> bool {
    nouns(name).iter().any(|noun| HOST_WORDS.contains(&noun.as_str()))
}

/// Whether parameters hold one of the hosts that stand in for real ones, and that nothing can reach.
pub fn has_made_up_host(params: &Value) -> bool {
    let text = params.to_string();
    [".invalid", ".example", ".test", "192.0.2.", "2001:db8:"].iter().any(|host| text.contains(host))
}

pub fn points_outside(value: &Value, name: &str) -> bool {
    match value {
        Value::String(text) => {
            let is_separator = |c: char| c.is_whitespace() || "\"'<>(),;=".contains(c);
            text.split(is_separator).filter(|word| !word.is_empty()).any(|word| is_real_place(word, names_a_host(name)))
        }
        Value::Array(items) => items.iter().any(|item| points_outside(item, name)),
        Value::Object(fields) => fields.iter().any(|(name, value)| points_outside(value, name)),
        _ => false,
    }
}

fn is_real_place(word: &str, must_be_host: bool) -> bool {
    let word = word.to_lowercase();
    let (scheme, rest) = word.split_once("://").unwrap_or(("", &word));
    let authority = rest.trim_start_matches("//").split(['/', '?', '#']).next().unwrap_or_default();
    let host_and_port = authority.rsplit('@').next().unwrap_or_default();
    let address = |text: &str| text.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let host = match address(host_and_port) {
        Some(_) => host_and_port,
        None => host_and_port.rsplit_once(':').map_or(host_and_port, |(host, _)| host),
    };
    match address(host) {
        Some(IpAddr::V4(address)) => !address.is_documentation(),
        Some(IpAddr::V6(address)) => address.segments()[..2] != [0x2001, 0xdb8],
        None => {
            let ending = host.trim_end_matches('.').rsplit_once('.').map(|(_, ending)| ending);
            let is_reserved = matches!(ending, Some("invalid" | "example" | "test"));
            let is_dialled = matches!(scheme, "http" | "https" | "ws" | "wss" | "ftp" | "ssh")
                || (must_be_host && scheme.is_empty() && !host.is_empty());
            let is_dotted_host = ending.is_some_and(|ending| {
                !scheme.is_empty() || authority.contains('@') || COMMON_DOMAINS.contains(&ending)
            });
            !is_reserved && (is_dialled || is_dotted_host)
        }
    }
}
