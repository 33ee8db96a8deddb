//! Makes a tool result ready for the client: without credentials, and no larger than is allowed.
//!
//! Secrets are removed first, because one that was cut in two would not be recognized.

use std::time::Duration;

use serde_json::value::RawValue;

use super::abridge::{ListEnds, abridge};
use super::cut::{SchemaGuide, cut_json, cut_text, fair_share};
use super::raw::{self, RawField};
use super::redact::{is_clean_result, redact_result};
use crate::check::{Redactor, without_lone_surrogates};
use crate::limits::{self, WorkLimit};
use crate::model::Schema;
use crate::text::{count, size};

const STRUCTURED: &str = "structuredContent";
/// The room that is kept for the note, and for the names of the result's own fields.
const NOTE_BYTES: usize = 400;
/// A block is left out rather than cut to less than this.
const MIN_BLOCK_BYTES: usize = 200;
/// How often JSON in a text is cut again, when its escapes have made it too long.
const MAX_JSON_CUTS: usize = 4;
/// Other calls wait while a changed result is validated.
const VALIDATION_LIMIT: WorkLimit = WorkLimit::from_time(Duration::from_millis(100));

/// A tool result with `isError`, which is how a model is told what it can act on.
pub(crate) fn error_result(text: &str) -> Box<RawValue> {
    let block = raw::text_block(text);
    raw::boxed(format!(r#"{{"content":[{block}],"isError":true}}"#))
}

/// Makes a tool result ready for the client: without credentials, and cut to `max_bytes` so that it
/// still fits `output_schema`. One that needs neither comes back untouched, and cheaply.
pub(crate) fn finish_result(
    result: Box<RawValue>,
    output_schema: Option<&Schema>,
    max_bytes: usize,
    redactor: &Redactor,
) -> Box<RawValue> {
    let mut redacted = None;
    if !is_clean_result(result.get(), redactor) {
        redacted = redact_result(&without_lone_surrogates(result.get()), redactor);
    }
    if redacted.is_none() && result.get().len() <= max_bytes {
        return result;
    }
    let json = without_lone_surrogates(redacted.as_deref().unwrap_or(result.get()));
    let fields = raw::fields(&json).unwrap_or_default();
    let structured = raw::field(&fields, STRUCTURED);
    // A task or a request for input has no content, and holds state that must come back whole.
    let has_content = structured.or(raw::field(&fields, "content")).is_some();
    let is_error = raw::field(&fields, "isError") == Some("true");
    let schema = output_schema.filter(|_| !is_error);
    let is_usable = structured.is_none_or(|it| redacted.is_none() || fits(schema, it));
    if !has_content || (is_usable && json.len() <= max_bytes) {
        return raw::boxed(json.to_string());
    }
    let result = OversizedResult {
        fields: &fields,
        bytes: json.len(),
        max_bytes,
    };
    raw::boxed(result.cut(schema, is_usable))
}

fn fits(schema: Option<&Schema>, json: &str) -> bool {
    let Some(schema) = schema else {
        return true;
    };
    let Ok(value) = serde_json::from_str(json) else {
        return false;
    };
    let validate = || limits::run_limited(|| schema.validator.is_valid(&value));
    limits::with_limit(VALIDATION_LIMIT, validate) == Some(true)
}

/// A result that cannot be passed on as it is.
struct OversizedResult<'a> {
    fields: &'a [RawField<'a>],
    bytes: usize,
    max_bytes: usize,
}

impl OversizedResult<'_> {
    /// Shares the room between the content and the structured content. If that no longer fits its
    /// schema, clients would throw all away, so the result becomes an error with the content alone.
    fn cut(&self, schema: Option<&Schema>, is_usable: bool) -> String {
        let mut room = self.max_bytes.saturating_sub(NOTE_BYTES);
        let mut others = Vec::new();
        for RawField { name, json } in self.fields {
            if name != "content" && name != STRUCTURED {
                let value = cut_json(json, room / 4, &SchemaGuide::of(None));
                let bytes = raw::quote(name).len() + value.len() + 2;
                if bytes <= room / 2 || name == "isError" || name == "resultType" {
                    room = room.saturating_sub(bytes);
                    others.push((name.as_str(), value));
                }
            }
        }
        let content = raw::field(self.fields, "content").unwrap_or("[]");
        let mut blocks = raw::items(content).unwrap_or_default();
        let mut note = format!(
            "[This result was cut from {} to the limit of {}: long texts and lists lost their \
             ends. To see the rest, ask for less at a time.",
            size(self.bytes),
            size(self.max_bytes)
        );
        let as_text;
        if let Some(whole) = raw::field(self.fields, STRUCTURED) {
            let share = fair_share(&[whole.len(), content.len()], room);
            let cut = cut_json(whole, share, &SchemaGuide::of(schema.map(|it| &it.json)));
            if is_usable && cut.len() <= room && (cut == whole || fits(schema, &cut)) {
                room -= cut.len();
                others.push((STRUCTURED, cut));
            } else {
                if schema.is_some() {
                    note = self.why_unusable(is_usable);
                    others.retain(|(name, _)| *name != "isError");
                    others.push(("isError", "true".to_owned()));
                }
                if blocks.is_empty() {
                    as_text = raw::text_block(whole);
                    blocks.push(&as_text);
                }
            }
        }
        let mut kept = cut_blocks(&blocks, room);
        if kept.len() < blocks.len() {
            let left_out = count(blocks.len() - kept.len(), "part");
            note += &format!(" Left out whole: {left_out}, such as images or files.");
        }
        kept.push(raw::text_block(&(note + "]")));
        raw::object([("content", raw::list(&kept))].into_iter().chain(others))
    }

    fn why_unusable(&self, is_for_size: bool) -> String {
        let cause = if is_for_size {
            format!("cut from {} to {}", size(self.bytes), size(self.max_bytes))
        } else {
            "cleared of a credential".to_owned()
        };
        format!(
            "[The call was carried out, but its result had to be {cause}, and no longer fits its \
             output schema. Do not repeat a call that changes something."
        )
    }
}

/// The blocks that fit in `max_bytes`, in their order. Text is cut, and has a right to half the
/// room. Anything else, such as an image, is of use only when whole.
fn cut_blocks(blocks: &[&str], max_bytes: usize) -> Vec<String> {
    let texts: Vec<_> = blocks.iter().map(|block| TextBlock::of(block)).collect();
    let pairs = || blocks.iter().zip(&texts);
    let text_bytes = pairs().filter(|(_, text)| text.is_some());
    let text_bytes: usize = text_bytes.map(|(block, _)| block.len() + 1).sum();
    let mut whole_room = max_bytes - text_bytes.min(max_bytes / 2);
    let mut needed = 0;
    let mut kept = Vec::new();
    let mut text_sizes = Vec::new();
    let mut text_room = max_bytes;
    for (block, text) in pairs() {
        let bytes = block.len() + 1;
        if text.is_none() && bytes <= whole_room && needed + bytes <= max_bytes {
            whole_room -= bytes;
            text_room -= bytes;
            needed += bytes;
            kept.push((*block, text));
        } else if text.is_some() && needed + bytes.min(MIN_BLOCK_BYTES) <= max_bytes {
            needed += bytes.min(MIN_BLOCK_BYTES);
            text_sizes.push(bytes);
            kept.push((*block, text));
        } else if text.is_some() {
            break;
        }
    }
    let share = fair_share(&text_sizes, text_room).saturating_sub(1);
    let mut cut = Vec::new();
    for (block, text) in kept {
        match text {
            Some(text) if block.len() > share => cut.extend(text.cut(share)),
            _ => cut.push(block.to_owned()),
        }
    }
    cut
}

/// A block of text, or an embedded resource with text.
struct TextBlock<'a> {
    fields: Vec<RawField<'a>>,
    resource: Option<Vec<RawField<'a>>>,
    /// As a JSON string.
    text: &'a str,
}

impl<'a> TextBlock<'a> {
    fn of(block: &'a str) -> Option<Self> {
        let fields = raw::fields(block)?;
        let resource = raw::field(&fields, "resource").and_then(raw::fields);
        let text = raw::field(resource.as_ref().unwrap_or(&fields), "text")?;
        Some(Self {
            fields,
            resource,
            text,
        })
    }

    fn with_text(&self, json: &str) -> String {
        match &self.resource {
            Some(resource) => {
                let resource = raw::with_field(resource, "text", json);
                raw::with_field(&self.fields, "resource", &resource)
            }
            None => raw::with_field(&self.fields, "text", json),
        }
    }

    /// `None` if its other fields leave no room.
    fn cut(&self, max_bytes: usize) -> Option<String> {
        let room = max_bytes.checked_sub(self.with_text("").len())?;
        let text = raw::text(self.text)?;
        let cut = cut_as_json(&text, room).unwrap_or_else(|| cut_text(&text, room));
        Some(self.with_text(&cut)).filter(|block| block.len() <= max_bytes)
    }
}

/// A JSON string of at most `max_bytes`, which still holds valid JSON if `text` did.
fn cut_as_json(text: &str, max_bytes: usize) -> Option<String> {
    // Each level is read again for each cut, so what is sure to go is taken out first.
    let ends = ListEnds {
        head: max_bytes,
        tail: 0,
    };
    let abridged = abridge(text, ends);
    let text = abridged.as_deref().unwrap_or(text);
    if !raw::is_container(text) {
        return None;
    }
    let mut target = max_bytes;
    for _ in 0..MAX_JSON_CUTS {
        let cut = cut_json(text.trim(), target, &SchemaGuide::of(None));
        let quoted = raw::quote(&cut);
        if quoted.len() <= max_bytes {
            // The start of the text says more than an empty list does.
            return Some(quoted).filter(|_| cut.len() > "[]".len());
        }
        target = cut.len() * max_bytes / quoted.len() * 99 / 100;
    }
    None
}
