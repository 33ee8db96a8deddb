//! Takes the middles out of the long lists of a JSON text, in one pass and without parsing it.
//!
//! Most of a large result is in such lists. Work that looks only at their ends can then be done on
//! a small text.

use std::ops::Range;

use super::raw;

/// Telling data from an error takes less than this of each end of a list.
const READ_OF_A_LIST: ListEnds = ListEnds {
    head: 2 << 10,
    tail: 2 << 10,
};

/// How much of each end of a list is kept at least, in bytes other than white space.
#[derive(Clone, Copy)]
pub(super) struct ListEnds {
    pub head: usize,
    pub tail: usize,
}

/// A place in the text.
#[derive(Clone, Copy)]
struct TextMark {
    at: usize,
    /// How many bytes come before it, other than white space between values.
    filled: usize,
}

/// A list whose end has not been reached.
struct OpenList {
    /// Its bracket, and once its head is full the latest comma that could start its tail.
    mark: TextMark,
    /// What can go so far, from one comma up to another.
    gap: Option<Range<usize>>,
}

impl OpenList {
    /// Notes the comma or the bracket that follows an item.
    fn end_item(&mut self, end: TextMark, ends: ListEnds) {
        let since_mark = end.filled - self.mark.filled;
        match &mut self.gap {
            None if since_mark >= ends.head => self.gap = Some(end.at..end.at),
            Some(gap) if since_mark >= ends.tail => gap.end = self.mark.at,
            _ => return,
        }
        self.mark = end;
    }
}

/// A shorter reply that `check` takes for data only if it would take `json` for data, and that has
/// the same shape.
pub(crate) fn abridge_for_reading(json: &str) -> Option<String> {
    // A list of text blocks is read as the one text that they make up.
    if json.contains(r#""type":"text""#) || json.contains(r#""type": "text""#) {
        return None;
    }
    abridge(json, READ_OF_A_LIST)
}

/// `json` with only the ends of each list, which include its first and its last item. `None` if
/// that leaves nothing out, or if it is not a JSON object or list.
pub(super) fn abridge(json: &str, ends: ListEnds) -> Option<String> {
    if !raw::opens_container(json) {
        return None;
    }
    let mut gaps = find_gaps(json.as_bytes(), ends);
    if gaps.is_empty() || !raw::is_container(json) {
        return None;
    }
    gaps.sort_unstable_by_key(|gap| gap.start);
    let mut abridged = String::new();
    let mut copied_to = 0;
    for gap in gaps {
        // An earlier gap may have taken this one's whole list.
        if gap.start >= copied_to {
            abridged += &json[copied_to..gap.start];
            copied_to = gap.end;
        }
    }
    Some(abridged + &json[copied_to..])
}

fn find_gaps(json: &[u8], ends: ListEnds) -> Vec<Range<usize>> {
    let mut gaps = Vec::new();
    // An object is `None`.
    let mut open: Vec<Option<OpenList>> = Vec::new();
    let (mut at, mut blanks) = (0, 0);
    while let Some(byte) = json.get(at) {
        let mark = TextMark {
            at,
            filled: at - blanks,
        };
        at += 1;
        match byte {
            b'"' => at = raw::end_of_string(json, at),
            b' ' | b'\n' | b'\r' | b'\t' => blanks += 1,
            b'{' => open.push(None),
            b'[' => open.push(Some(OpenList { mark, gap: None })),
            b',' => {
                if let Some(Some(list)) = open.last_mut() {
                    list.end_item(mark, ends);
                }
            }
            b']' | b'}' => {
                if let Some(Some(mut list)) = open.pop() {
                    list.end_item(mark, ends);
                    gaps.extend(list.gap.filter(|gap| !gap.is_empty()));
                }
            }
            _ => {}
        }
    }
    gaps
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::check::{CallContext, ReplyHistory, classify_reply};
    use crate::config::{LocatedManifest, Manifest, Settings, SkillBuilder};
    use crate::gateway::calls::tests::any_json;
    use crate::model::FileLine;

    #[test]
    fn text_that_is_not_json_is_not_abridged() {
        let ends = ListEnds { head: 1, tail: 1 };
        assert_eq!(abridge("[1,2,3,4]", ends).unwrap(), "[1,4]");
        for text in [
            "[1,2,oops,4]",
            "[1,2,3,4] [",
            "[1,2,3,4}",
            "[1,2,3,\"\\",
            "a [1,2,3,4]",
        ] {
            assert_eq!(abridge(text, ends), None, "{text}");
        }
    }

    /// Repeats the items of each outermost list until it is long enough to be abridged.
    fn lengthen_lists(value: &mut Value) {
        let bytes = value.to_string().len();
        match value {
            Value::Array(items) => *items = vec![items.clone(); 2 + 9000 / bytes].concat(),
            Value::Object(fields) => fields.values_mut().for_each(lengthen_lists),
            _ => {}
        }
    }

    #[test]
    fn labelled_replies_with_long_lists_read_the_same_when_abridged() {
        let place = FileLine {
            file: std::path::Path::new("").into(),
            line: 1,
        };
        let located = LocatedManifest::implied(Manifest::default(), place);
        let (mut data, mut errors) = (0, 0);
        let replies = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replies/tuning.jsonl");
        for line in std::fs::read_to_string(replies).unwrap().lines() {
            let mut reply: Value = serde_json::from_str(line).unwrap();
            lengthen_lists(&mut reply["body"]);
            let whole = reply["body"].to_string();
            let Some(short) = abridge_for_reading(&whole) else {
                continue;
            };
            let name = reply["tool"].as_str().unwrap();
            let context = CallContext {
                skill: &SkillBuilder::new(&Settings::default()).build(name, &located),
                params: &reply["params"],
                history: ReplyHistory::default(),
            };
            let [short, whole] = [short, whole].map(|json| {
                let output = classify_reply(Ok(json.into_bytes().into()), &context).ok()?;
                let mut history = ReplyHistory::default();
                history.record(&output.data());
                Some(history)
            });
            assert_eq!(short, whole, "{line}");
            data += usize::from(whole.is_some());
            errors += usize::from(whole.is_none());
        }
        assert!(data > 20 && errors > 20, "{data} {errors}");
    }

    /// Whether each list in `short` is the two ends of that in `whole`, and all else is the same.
    fn has_ends_of(short: &Value, whole: &Value, ends: ListEnds) -> bool {
        let is_like = |(short, whole): (&Value, &Value)| has_ends_of(short, whole, ends);
        let bytes = |items: &[Value]| Value::from(items).to_string().len();
        match (short, whole) {
            (Value::Object(short), Value::Object(whole)) => {
                short.keys().eq(whole.keys()) && short.values().zip(whole.values()).all(is_like)
            }
            (Value::Array(short), Value::Array(whole)) if short.len() == whole.len() => {
                short.iter().zip(whole).all(is_like)
            }
            (Value::Array(short), Value::Array(whole)) => (1..short.len()).any(|split| {
                let (head, tail) = (
                    &whole[..split],
                    &whole[whole.len() - (short.len() - split)..],
                );
                bytes(head) > ends.head
                    && bytes(tail) > ends.tail
                    && short.iter().zip(head.iter().chain(tail)).all(is_like)
            }),
            _ => short == whole,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn abridging_keeps_both_ends_of_each_list(
            items in prop::collection::vec(any_json(), 0..12),
            (head, tail) in (1..600_usize, 0..600_usize),
        ) {
            let (whole, ends) = (Value::from(items), ListEnds { head, tail });
            for json in [whole.to_string(), format!("{whole:#}")] {
                let short = abridge(&json, ends).unwrap_or(json);
                prop_assert!(has_ends_of(&serde_json::from_str(&short).unwrap(), &whole, ends));
            }
        }
    }
}
