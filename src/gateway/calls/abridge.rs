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
