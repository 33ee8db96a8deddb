//! Takes JSON text apart one level at a time, and puts it together again. Unlike a `Value`, that
//! keeps the order of fields and every digit of a number.

use serde::de::IgnoredAny;
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::check::without_lone_surrogates;

/// One field of an object.
pub(super) struct RawField<'a> {
    pub name: String,
    /// Its value, as JSON text.
    pub json: &'a str,
}

/// The fields of a valid object, or `None` for any other value.
pub(super) fn fields(json: &str) -> Option<Vec<RawField<'_>>> {
    let members = members(json.trim_ascii_start().strip_prefix('{')?)?;
    let (pairs, _) = members.as_chunks();
    let field = |&[name, json]: &[_; 2]| text(name).map(|name| RawField { name, json });
    pairs.iter().map(field).collect()
}

/// The value of the field `name`. Of two with that name, parsers take the last.
pub(super) fn field<'a>(fields: &[RawField<'a>], name: &str) -> Option<&'a str> {
    Some(fields.iter().rfind(|field| field.name == name)?.json)
}

/// The items of a valid list, or `None` for any other value.
pub(super) fn items(json: &str) -> Option<Vec<&str>> {
    members(json.trim_ascii_start().strip_prefix('[')?)
}

/// The names and values between an opening bracket and its end. They are not read as `RawValue`s,
/// because serde_json goes through each of those twice.
fn members(mut rest: &str) -> Option<Vec<&str>> {
    let mut members = Vec::new();
    loop {
        rest = rest.trim_start_matches([',', ':', ' ', '\n', '\r', '\t']);
        if rest.starts_with([']', '}']) {
            return Some(members);
        }
        let mut values = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let (member, after) = rest.split_at(values.byte_offset());
        members.push(member);
        rest = after;
    }
}

/// The content of a string, or `None` for any other value.
pub(super) fn text(json: &str) -> Option<String> {
    if !json.starts_with('"') {
        return None;
    }
    let repaired = |_| serde_json::from_str(&without_lone_surrogates(json));
    serde_json::from_str(json).or_else(repaired).ok()
}

/// `text` as a JSON string.
pub(super) fn quote(text: &str) -> String {
    serde_json::to_string(text).expect("any text can be written")
}

/// An object of names and JSON texts.
pub(super) fn object(
    fields: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let mut json = String::from("{");
    for (name, value) in fields {
        let comma = if json.len() > 1 { "," } else { "" };
        json.extend([comma, &quote(name.as_ref()), ":", value.as_ref()]);
    }
    json + "}"
}

/// The object of `fields`, with `json` as the value of `name`.
pub(super) fn with_field(fields: &[RawField], name: &str, json: &str) -> String {
    object(fields.iter().map(|field| {
        let value = if field.name == name { json } else { field.json };
        (&field.name, value)
    }))
}

/// A list of JSON texts.
pub(super) fn list(items: &[String]) -> String {
    format!("[{}]", items.join(","))
}

/// Whether `text` is one JSON object or list.
pub(super) fn is_container(text: &str) -> bool {
    opens_container(text) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub(super) fn opens_container(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

/// The place after the quote that ends the string which `from` is in, or else the end of `json`.
pub(super) fn end_of_string(json: &[u8], from: usize) -> usize {
    let mut end = from;
    while end < json.len() && json[end] != b'"' {
        end += if json[end] == b'\\' { 2 } else { 1 };
    }
    json.len().min(end + 1)
}

/// A content block of text.
pub(super) fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":{}}}"#, quote(text))
}

/// Wraps JSON that was put together here.
pub(super) fn boxed(json: String) -> Box<RawValue> {
    RawValue::from_string(json).expect("it is made of valid parts")
}

/// Splits valid JSON into pieces that make it up again. Each string and each number is one piece.
pub(super) fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let mut rest = json;
    std::iter::from_fn(move || {
        let bytes = rest.as_bytes();
        let length = match bytes.first()? {
            b'"' => Some(end_of_string(bytes, 1)),
            b'-' | b'0'..=b'9' => rest.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)),
            _ => rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()),
        };
        let (token, after) = rest.split_at(length.unwrap_or(rest.len()));
        rest = after;
        Some(token)
    })
}

/// Whether one of the [`tokens`] is a number.
pub(super) fn is_number(token: &str) -> bool {
    token.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

/// Whether a number has the same digits after it has been read as a double.
pub(super) fn fits_a_double(number: &str) -> bool {
    // A double holds any 15 digits.
    if number.len() <= f64::DIGITS as usize && !number.contains(['e', 'E']) {
        return number.parse::<f64>().is_ok();
    }
    let digits = |written: &str| {
        let mantissa = written.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    number
        .parse::<f64>()
        .is_ok_and(|double| digits(&format!("{double:e}")) == digits(number))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::gateway::calls::tests::any_json;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_parts_of_a_value_are_those_that_a_parser_finds(value in any_json()) {
            let parse = |json| serde_json::from_str::<Value>(json).unwrap();
            let (compact, spaced) = (value.to_string(), format!(" {value:#}\n"));
            for json in [&compact, &spaced] {
                let items = items(json).map(|items| items.into_iter().map(parse).collect());
                prop_assert_eq!(items.as_ref(), value.as_array());
                let entry = |field: RawField<'_>| {
                    (field.name, serde_json::from_str(field.json).unwrap())
                };
                let fields = fields(json).map(|fields| fields.into_iter().map(entry).collect());
                prop_assert_eq!(fields.as_ref(), value.as_object());
            }
        }
    }
}
