//! Tests of arguments and results.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::escapes::unescape;
use super::{check_arguments, finish_result, raw, redact_json};
use crate::check::Redactor;
use crate::model::{FormatPolicy, Schema, SchemaCache, Secrets};

const SECRET: &str = "s3/cr\"et-Ké9x";

fn compile(schema: Value) -> Arc<Schema> {
    let compiled = SchemaCache::default().compile(&schema, FormatPolicy::Asserted);
    compiled.unwrap()
}

/// The text that would be sent, or the error.
fn checked(schema: Value, arguments: &str) -> Result<String, String> {
    let (schema, arguments) = (compile(schema), raw::boxed(arguments.into()));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build();
    let checking = check_arguments(Some(&schema), Some(&arguments));
    let checked = runtime.unwrap().block_on(checking)?;
    Ok(checked.repaired.unwrap_or(arguments).get().to_owned())
}

/// The same for the value of one field.
fn checked_field(field: Value, value: &str) -> Option<String> {
    let schema = json!({"properties": {"x": field}});
    let sent = checked(schema, &format!(r#"{{"x":{value}}}"#)).ok()?;
    Some(
        raw::field(&raw::fields(&sent)?, "x")
            .unwrap_or("absent")
            .into(),
    )
}

fn redactor_of(secret: &str) -> Redactor {
    let mut secrets = Secrets::default();
    secrets.add(secret);
    Redactor::new(&secrets)
}

fn finished(result: &Value, schema: Option<&Schema>, max_bytes: usize) -> Value {
    let result = raw::boxed(result.to_string());
    let result = finish_result(result, schema, max_bytes, &redactor_of(SECRET));
    assert!(result.get().len() <= max_bytes, "{}", result.get().len());
    serde_json::from_str(result.get()).unwrap()
}

#[test]
fn only_repairs_that_lose_nothing_are_made() {
    let optional = json!({"anyOf": [{"type": "integer"}, {"type": "null"}]});
    let numbers = json!({"type": "array", "items": {"type": "integer"}});
    for (field, given, sent) in [
        (json!({"type": "integer"}), r#""8""#, Some("8")),
        (optional.clone(), r#""-8""#, Some("-8")),
        (optional, "null", Some("null")),
        (json!({"type": "number"}), r#""1.10""#, Some("1.10")),
        (json!({"type": "boolean"}), r#""true""#, Some("true")),
        (json!({"type": "string"}), "1.10", Some(r#""1.10""#)),
        (
            json!({"type": "string"}),
            "123456789012345678901234",
            Some(r#""123456789012345678901234""#),
        ),
        (json!({"type": "string"}), "null", Some("absent")),
        (json!({"enum": [1, 2]}), r#""2""#, Some("2")),
        (numbers.clone(), r#""[1, \"2\"]""#, Some("[1,2]")),
        (
            json!({"type": ["string", "integer"]}),
            r#""8""#,
            Some(r#""8""#),
        ),
        (
            json!({"type": "string", "format": "date"}),
            r#""today""#,
            Some(r#""today""#),
        ),
        (
            json!({"anyOf": [{"format": "uri"}, {"type": "null"}]}),
            r#""a b""#,
            Some(r#""a b""#),
        ),
        (json!({"type": "integer"}), r#""007""#, None),
        (json!({"type": "integer"}), r#""8.5""#, None),
        (json!({"type": "number"}), r#""12e3""#, None),
        (json!({"type": "integer"}), r#""9007199254740993""#, None),
        (json!({"type": "boolean"}), r#""yes""#, None),
        (numbers, "[1,null]", None),
    ] {
        assert_eq!(checked_field(field, given).as_deref(), sent, "{given}");
    }
}

#[test]
fn a_repair_follows_the_alternative_that_was_meant_and_leaves_the_rest() {
    let kind = |name, id| json!({"properties": {"kind": {"const": name}, "id": {"type": id}, "n": {"type": "integer"}}});
    let schema = json!({"oneOf": [kind("a", "string"), kind("b", "integer")]});
    assert_eq!(
        checked(
            schema,
            r#"{"n":"8","kind":"b","id":5,"big":1.00000000000000000001}"#
        )
        .unwrap(),
        r#"{"n":8,"kind":"b","id":5,"big":1.00000000000000000001}"#
    );
}

#[test]
fn an_error_names_the_field_and_what_it_takes() {
    let schema = json!({
        "required": ["city", "days"], "additionalProperties": false,
        "properties": {
            "city": {"type": "string"}, "days": {"type": "integer", "default": 1, "minimum": 1},
            "filter": {"properties": {"unit": {"enum": ["C", "F"]}}},
        },
    });
    for (arguments, wanted) in [
        (r#"{"city":null}"#, "`city` is required, and takes string"),
        (
            r#"{"city":"a","days":"ten"}"#,
            r#"`days` takes integer, not string "ten""#,
        ),
        (
            r#"{"city":"a","days":"0"}"#,
            "`days`: its value is less than the minimum of 1",
        ),
        (
            r#"{"city":"a","filter":{"unit":"K"}}"#,
            r#"`filter.unit` takes one of ["C","F"], not string "K""#,
        ),
        (
            r#"{"city":"a","town":1}"#,
            "the call takes no `town` (it takes: city, days, filter)",
        ),
    ] {
        let wanted = format!("Invalid arguments: {wanted}.");
        assert_eq!(checked(schema.clone(), arguments), Err(wanted));
    }
}

#[test]
fn a_schema_that_takes_too_long_refuses_nothing() {
    let mut levels = serde_json::Map::new();
    for level in 0..40 {
        let next = json!({"properties": {"a": {"$ref": format!("#/$defs/d{}", level + 1)}}});
        levels.insert(format!("d{level}"), json!({"anyOf": [next, next]}));
    }
    levels.insert("d40".into(), json!({"type": "string"}));
    let arguments = format!("{}true{}", r#"{"a":"#.repeat(40), "}".repeat(40));
    let schema = json!({"$defs": levels, "$ref": "#/$defs/d0"});
    assert_eq!(checked(schema, &arguments), Ok(arguments));
}

#[test]
fn a_cut_result_fits_its_schema_or_is_an_error() {
    let rows: Vec<_> = (0..500)
        .map(|id| json!({"id": id, "name": "é\"".repeat(9)}))
        .collect();
    let data = json!({"rows": rows, "total": 500});
    let result =
        json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data});
    let schema =
        |rows| compile(json!({"required": ["rows", "total"], "properties": {"rows": rows}}));

    let cut = finished(
        &result,
        Some(&schema(json!({"items": {"required": ["id"]}}))),
        4096,
    );
    let in_text: Value = serde_json::from_str(cut["content"][0]["text"].as_str().unwrap()).unwrap();
    for data in [&cut["structuredContent"], &in_text] {
        assert_eq!(
            (&data["rows"][20], &data["total"]),
            (&rows[20], &json!(500))
        );
    }
    assert!(
        cut["content"][1]["text"]
            .as_str()
            .unwrap()
            .contains("was cut")
    );
    assert!(cut["isError"].is_null());

    let cut = finished(&result, Some(&schema(json!({"minItems": 500}))), 4096);
    assert!(cut["isError"] == true && cut["structuredContent"].is_null());
}

#[test]
fn an_image_is_whole_or_left_out_and_an_embedded_text_is_cut() {
    let image = |bytes| json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode(vec![1; bytes])});
    let resource =
        json!({"type": "resource", "resource": {"uri": "a:b", "text": "字".repeat(9000)}});
    let cut = finished(
        &json!({"content": [image(9000), resource, image(300)]}),
        None,
        4096,
    );
    assert!(
        cut["content"][0]["resource"]["text"]
            .as_str()
            .unwrap()
            .ends_with("字…")
    );
    assert_eq!(cut["content"][1], image(300));
    assert!(
        cut["content"][2]["text"]
            .as_str()
            .unwrap()
            .contains("1 part")
    );
}

#[test]
fn a_secret_goes_in_every_form_and_other_data_stays() {
    let escaped: String = SECRET
        .chars()
        .map(|c| format!("\\u{:04X}", c as u32))
        .collect();
    let blob =
        |text: &str| json!({"type": "resource", "resource": {"blob": STANDARD.encode(text)}});
    let result = |secret: &str, escaped: &str| {
        json!({
            "content": [{"type": "text", "text": format!(r#"{{"a": "{escaped}"}}"#)}, blob(secret)],
            "structuredContent": {"password": "theirs", "echo": [format!("is {secret}.")]},
        })
    };
    let clean = result("[redacted]", "[redacted]");
    assert_eq!(finished(&result(SECRET, &escaped), None, 4096), clean);
    let error = format!(r#"{{"message":"{escaped}","n":1.50}}"#);
    let redacted = redact_json(&error, &redactor_of(SECRET));
    assert_eq!(redacted, r#"{"message":"[redacted]","n":1.50}"#);

    let result = raw::boxed(r#"{"content":[{"type":"text","text":"a text"}]}"#.into());
    assert_eq!(
        finish_result(result, None, 4096, &redactor_of("text")).get(),
        r#"{"content":[{"type":"text","text":"a [redacted]"}]}"#
    );
}

#[test]
fn a_list_in_a_text_is_cut_only_at_its_end_however_it_is_laid_out() {
    let data = json!({"page": {"numbers": Vec::from_iter(0..20_000)}, "total": 20_000});
    for text in [data.to_string(), format!("{data:#}")] {
        let cut = finished(
            &json!({"content": [{"type": "text", "text": text}]}),
            None,
            4096,
        );
        let cut: Value = serde_json::from_str(cut["content"][0]["text"].as_str().unwrap()).unwrap();
        let kept = cut["page"]["numbers"].as_array().unwrap().len();
        assert!(kept > 800, "{kept}");
        let start = json!({"page": {"numbers": Vec::from_iter(0..kept)}, "total": 20_000});
        assert_eq!(cut, start);
    }
}

/// `text` as a JSON string, with `\uXXXX` for each character at which `dice` has a one.
fn quoted_oddly(text: &str, dice: u64) -> String {
    let mut quoted = String::new();
    for (index, c) in text.chars().enumerate() {
        if dice >> (index % 64) & 1 == 1 {
            for unit in c.encode_utf16(&mut [0; 2]) {
                quoted += &format!("\\u{unit:04X}");
            }
        } else {
            let plain = raw::quote(&c.to_string());
            quoted += &plain[1..plain.len() - 1];
        }
    }
    format!("\"{quoted}\"")
}

pub(super) fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<i64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from),
        "[a-zé😀\"\\\\\n\u{1} ]{0,300}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 60, 8, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..8).prop_map(Value::from),
            prop::collection::btree_map("[a-z/~]{1,6}", inner, 0..8).prop_map(Value::from_iter),
        ]
    })
}

/// The value with its numbers and booleans written as text, and a schema for the value as it was.
fn stringified(value: &Value) -> (Value, Value) {
    match value {
        Value::Array(items) => {
            let (items, schemas): (Vec<_>, Vec<_>) = items.iter().map(stringified).unzip();
            let schemas = [schemas, vec![json!({})]].concat();
            (
                items.into(),
                json!({"type": "array", "prefixItems": schemas}),
            )
        }
        Value::Object(fields) => {
            let (mut given, mut schemas) = (json!({}), json!({}));
            for (name, field) in fields {
                (given[name], schemas[name]) = stringified(field);
            }
            (given, json!({"type": "object", "properties": schemas}))
        }
        Value::Bool(flag) => (flag.to_string().into(), json!({"type": "boolean"})),
        Value::Number(number) if raw::fits_a_double(&number.to_string()) => {
            (number.to_string().into(), json!({"type": "integer"}))
        }
        other => (other.clone(), json!({})),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn repairs_give_back_the_value_that_was_meant(value in any_json(), small in any::<i32>()) {
        let value = json!({"value": value, "small": small});
        let (given, schema) = stringified(&value);
        let sent = checked(schema, &given.to_string()).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&sent).unwrap(), value);
    }

    #[test]
    fn escapes_are_decoded_as_a_parser_decodes_them(
        text in "[a-z/é😀\"\\\\\n\t\u{8}\u{1}]{0,40}",
        dice in any::<u64>(),
    ) {
        prop_assert_eq!(unescape(&quoted_oddly(&text, dice)), format!("\"{text}\""));
    }

    #[test]
    fn a_secret_goes_however_it_is_escaped_at_each_level(
        noise in "[tu0\"\\\\ ]{0,8}",
        levels in prop::collection::vec(any::<(u64, u64)>(), 1..5),
    ) {
        let mut json = format!("{noise}{SECRET}");
        for (a, b) in &levels {
            json = format!("[{},{}]", raw::quote(&noise), quoted_oddly(&json, a & b));
        }
        let mut text = redact_json(&json, &redactor_of(SECRET)).into_owned();
        for _ in &levels {
            [_, text] = serde_json::from_str::<[String; 2]>(&text).unwrap();
        }
        prop_assert_eq!(text, format!("{noise}[redacted]"));
    }

    #[test]
    fn a_repaired_number_keeps_its_text(text in "-?[0-9]{1,22}(\\.[0-9]{1,22})?") {
        if let Some(sent) = checked_field(json!({"type": "number"}), &raw::quote(&text)) {
            prop_assert_eq!(sent, text);
        }
    }

    #[test]
    fn any_result_fits_the_limit_and_its_schema_and_has_no_secret(
        value in any_json(),
        max_bytes in 1024..6000_usize,
    ) {
        let data = json!({"key": format!("<{SECRET}>"), "value": value, SECRET: 1});
        let schema = compile(json!({"required": ["value"]}));
        let texts = [data.to_string(), format!("Got {data}")];
        let content = texts.map(|text| json!({"type": "text", "text": text}));
        let result = json!({"content": content, "structuredContent": data});
        let cut = finished(&result, Some(&schema), max_bytes);
        prop_assert!(!cut.to_string().contains("Ké9x"));
        prop_assert!(cut["isError"] == true || schema.accepts(&cut["structuredContent"]));
    }

    #[test]
    fn a_small_result_without_secrets_keeps_its_bytes(value in any_json()) {
        let json = format!("{:#}", json!({"content": [], "structuredContent": {"token": value}}));
        let result = finish_result(raw::boxed(json.clone()), None, 1 << 20, &redactor_of(SECRET));
        prop_assert_eq!(result.get(), json);
    }
}
