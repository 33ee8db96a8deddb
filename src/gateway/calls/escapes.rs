//! Decodes the escapes in JSON text without parsing it, so that it can be searched in one pass.

use memchr::memchr;

use super::raw;

/// The length of an escape such as `\u00e9`.
const UNIT_BYTES: usize = 6;

/// `text` with each of JSON's escapes decoded. Any other backslash stays.
pub(super) fn unescape(text: &str) -> String {
    let bytes = text.as_bytes();
    let mut decoded = Vec::with_capacity(bytes.len());
    let mut at = 0;
    while let Some(plain_bytes) = memchr(b'\\', &bytes[at..]) {
        decoded.extend_from_slice(&bytes[at..at + plain_bytes]);
        at += plain_bytes + 1;
        if let Some(plain) = bytes.get(at).and_then(|letter| escaped_byte(*letter)) {
            decoded.push(plain);
            at += 1;
        } else if let Some(unit) = unit_at(text, at - 1) {
            let units = [Some(unit), unit_at(text, at + UNIT_BYTES - 1)];
            let first = char::decode_utf16(units.into_iter().flatten()).next();
            let c = first.and_then(Result::ok);
            let c = c.unwrap_or(char::REPLACEMENT_CHARACTER);
            decoded.extend(c.encode_utf8(&mut [0; 4]).as_bytes());
            at += c.len_utf16() * UNIT_BYTES - 1;
        } else {
            decoded.push(b'\\');
        }
    }
    decoded.extend_from_slice(&bytes[at..]);
    String::from_utf8(decoded).expect("only ASCII was replaced, and with whole characters")
}

fn escaped_byte(letter: u8) -> Option<u8> {
    match letter {
        b'"' | b'\\' | b'/' => Some(letter),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'b' => Some(0x08),
        b'f' => Some(0x0c),
        _ => None,
    }
}

/// The UTF-16 code unit of the `\uXXXX` at `at`, if there is one.
fn unit_at(text: &str, at: usize) -> Option<u16> {
    let digits = text.get(at..at + UNIT_BYTES)?.strip_prefix("\\u")?;
    u16::from_str_radix(digits, 16).ok()
}

/// The strings of a JSON text that have a backslash, as they are written. In any other text, it is
/// what stands between the quotes around each backslash.
pub(super) fn escaped_strings(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let backslash = text.find('\\')?;
        let start = text[..backslash].rfind('"').map_or(0, |quote| quote + 1);
        let (passed, rest) = text.split_at(raw::end_of_string(text.as_bytes(), backslash));
        text = rest;
        Some(&passed[start..])
    })
}
