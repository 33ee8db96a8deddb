//! Converts XML, `key=value` pairs and server-sent error events to the fields of a JSON object, so
//! that one set of rules can look for errors in all of them.
//!
//! The conversion loses detail. It is only for detection, and never becomes a skill's output.

use percent_encoding::percent_decode_str;
use quick_xml::events::{BytesStart, Event};
use serde_json::{Map, Value};

const MAX_XML_DEPTH: usize = 16;

/// The fields of a text that is one server-sent error event, or that is written as `a=1&b=2` or
/// `a=1;b=2`.
pub(crate) fn fields_in_text(text: &str) -> Option<Map<String, Value>> {
    if let Some(rest) = text.strip_prefix("event: error")
        && let Some(data) = rest.trim().strip_prefix("data:")
    {
        return Some(Map::from_iter([("error".to_owned(), data.trim().into())]));
    }
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    // Otherwise a long text would be searched to its end for a separator.
    if text.bytes().find(|byte| !is_name_byte(*byte)) != Some(b'=') {
        return None;
    }
    let mut fields = Map::new();
    for pair in text.split(['&', ';']) {
        let (name, value) = pair.split_once('=')?;
        if name.is_empty() || !name.bytes().all(is_name_byte) {
            return None;
        }
        // This format writes a list by numbering its name, as in `L_ERRORCODE0`.
        let name = name.trim_end_matches(char::is_numeric);
        let value = percent_decode_str(value).decode_utf8_lossy();
        fields.insert(name.to_owned(), value.into());
    }
    // A single pair may be a sentence that has `=` in it.
    if fields.len() > 1 { Some(fields) } else { None }
}

/// An XML element whose end tag has not been reached.
#[derive(Default)]
struct OpenElement {
    /// Its attributes and child elements.
    fields: Map<String, Value>,
    text: String,
}

impl OpenElement {
    fn new(start_tag: &BytesStart) -> Self {
        let mut element = Self::default();
        for attribute in start_tag.attributes().flatten() {
            // Namespace declarations and attributes such as `xsi:type` say nothing about the call.
            if attribute.key.prefix().is_none() && attribute.key.as_ref() != b"xmlns" {
                let name = String::from_utf8_lossy(attribute.key.as_ref());
                let value = String::from_utf8_lossy(&attribute.value);
                element.fields.insert(name.into_owned(), value.into());
            }
        }
        element
    }

    fn push_text(&mut self, bytes: &[u8]) {
        self.text.push_str(&String::from_utf8_lossy(bytes));
    }

    /// A string if the element has only text. Otherwise an object, with any text under `text`.
    fn into_value(mut self) -> Value {
        let text = self.text.trim();
        if self.fields.is_empty() {
            return text.into();
        }
        if !text.is_empty() {
            self.fields.insert("text".to_owned(), text.into());
        }
        self.fields.into()
    }
}

/// Converts elements and attributes to fields, without their namespaces. Of several with one name,
/// the last is kept. Returns `None` if the XML is malformed or nested too deeply.
pub(crate) fn parse_xml(text: &str) -> Option<Map<String, Value>> {
    let mut reader = quick_xml::Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    // The bottom of the stack stands for the document.
    let mut stack = vec![OpenElement::default()];
    loop {
        match reader.read_event().ok()? {
            Event::Start(_) if stack.len() > MAX_XML_DEPTH => return None,
            Event::Start(tag) => stack.push(OpenElement::new(&tag)),
            Event::Text(text) => stack.last_mut()?.push_text(&text),
            Event::CData(text) => stack.last_mut()?.push_text(&text),
            Event::End(tag) => {
                let value = stack.pop()?.into_value();
                let name = String::from_utf8_lossy(tag.local_name().as_ref()).into_owned();
                stack.last_mut()?.fields.insert(name, value);
            }
            Event::Eof => return stack.pop().map(|document| document.fields),
            _ => {}
        }
    }
}
