//! The paths that name a place in an output or a contract. They are JSON Pointers (RFC 6901), with
//! `*` standing for every item of a list or map, as in `/output/items/*/id`.
//!
//! Paths are stored in baselines and lock files, so their spelling must not change.

use std::borrow::Cow;

use crate::text::one_line;

/// The path of a whole output. Every path into an output starts with it.
pub(crate) const OUTPUT_ROOT: &str = "/output";

const MAX_SEGMENT_CHARS: usize = 100;

/// An object's key as one segment of a path. A key that is itself `*` is written `~2`.
pub(crate) fn escape_key(key: &str) -> Cow<'_, str> {
    let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'~' | b'/' | b'*');
    if key.len() <= MAX_SEGMENT_CHARS && key.bytes().all(is_plain) {
        return Cow::Borrowed(key);
    }
    let escaped = one_line(key, MAX_SEGMENT_CHARS)
        .replace('~', "~0")
        .replace('/', "~1");
    if escaped == "*" {
        "~2".into()
    } else {
        escaped.into()
    }
}

/// The path of the field `key` in the object at `path`.
pub(crate) fn field_path(path: &str, key: &str) -> String {
    format!("{path}/{}", escape_key(key))
}

/// The path without its last segment. The parent of [`OUTPUT_ROOT`] is empty.
pub(crate) fn parent_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(crate) fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The segments that follow [`OUTPUT_ROOT`], still escaped.
pub(crate) fn segments(path: &str) -> impl Iterator<Item = &str> {
    path[OUTPUT_ROOT.len()..].split('/').skip(1)
}

/// Whether `path` names something inside `ancestor`.
pub(crate) fn is_below(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor)
        .is_some_and(|rest| rest.starts_with('/'))
}

pub(crate) fn is_at_or_below(path: &str, ancestor: &str) -> bool {
    path == ancestor || is_below(path, ancestor)
}

/// Whether the path names the items of a list or map, and not a field.
pub(crate) fn names_items(path: &str) -> bool {
    path.ends_with("/*")
}

/// The path with `*` for each index: `/output/3/id` becomes `/output/*/id`.
pub(crate) fn wildcard_indices(path: &str) -> String {
    let segments: Vec<_> = path
        .split('/')
        .map(|segment| {
            if segment.parse::<usize>().is_ok() {
                "*"
            } else {
                segment
            }
        })
        .collect();
    segments.join("/")
}
