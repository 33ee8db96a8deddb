//! Shortens records for keeping in memory, since a node holds one for every skill of the fleet.
//!
//! Most of a record's JSON is the names of its fields. Each becomes one control character, which
//! compact JSON does not have. Any bytes come back as they were, and the short form is never stored
//! or sent, so the table may change freely.

use bytes::Bytes;

/// Marks a control character of the original.
const ESCAPE: u8 = 0;
/// The codes are from 1 up to this.
const LAST_CODE: u8 = 0x1f;
/// Each starts with a brace or a comma. Of two that start alike, the longer comes first.
const FRAGMENTS: [&str; LAST_CODE as usize] = [
    r#"{"v":1,"skill":""#,
    r#","version":null"#,
    r#","version":"#,
    r#","status":"normal""#,
    r#","status":"#,
    r#","previous":"unknown""#,
    r#","previous":"#,
    r#","reason":null,"routable":true,"message":"","score":"#,
    r#","reason":"#,
    r#","routable":true,"message":"#,
    r#","score":"#,
    r#","seen":"data""#,
    r#","metrics":{"samples":"#,
    r#","success_rate":"#,
    r#","latency_p50_ms":"#,
    r#","latency_p95_ms":"#,
    r#","latency_cv":"#,
    r#","param_error_rate":null,"calls_per_min":null}"#,
    r#","param_error_rate":"#,
    r#","calls_per_min":"#,
    r#","factors":{"success":"#,
    r#","speed":"#,
    r#","steadiness":"#,
    r#","valid_params":null}"#,
    r#","valid_params":"#,
    r#","watch_list":[],"lifecycle":"active""#,
    r#","since":""#,
    r#","at":""#,
    r#","node":""#,
    r#","epoch":"#,
    r#","seq":"#,
];

/// The short form of `json`. Equal values have equal short forms, and only they do.
pub(super) fn pack_record(json: &[u8]) -> Bytes {
    let mut packed = Vec::with_capacity(json.len());
    let mut rest = json;
    while let Some(&byte) = rest.first() {
        if matches!(byte, b'{' | b',')
            && let Some(index) = FRAGMENTS
                .iter()
                .position(|fragment| rest.starts_with(fragment.as_bytes()))
        {
            packed.push(index as u8 + 1);
            rest = &rest[FRAGMENTS[index].len()..];
            continue;
        }
        if byte <= LAST_CODE {
            packed.push(ESCAPE);
        }
        packed.push(byte);
        rest = &rest[1..];
    }
    Bytes::copy_from_slice(&packed)
}

/// The JSON that [`pack_record`] was given.
pub(super) fn unpack_record(packed: &[u8]) -> Bytes {
    let mut json = Vec::with_capacity(packed.len() * 4);
    let mut bytes = packed.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            ESCAPE => json.extend(bytes.next()),
            1..=LAST_CODE => json.extend_from_slice(FRAGMENTS[usize::from(byte - 1)].as_bytes()),
            _ => json.push(byte),
        }
    }
    json.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fleet::shared_format::to_json;
    use crate::wire::{Factors, Record, Status};

    #[test]
    fn the_record_of_a_normal_skill_shrinks_to_a_third() {
        let json = to_json(&Record {
            v: 1,
            skill: "orders".into(),
            status: Status::Normal,
            routable: true,
            factors: Some(Factors {
                success: 0.9,
                speed: 1.0,
                steadiness: 1.0,
                valid_params: None,
            }),
            ..Record::default()
        });
        assert!(pack_record(&json).len() * 3 < json.len());
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_bytes_come_back(parts: Vec<(Vec<u8>, prop::sample::Index)>) {
            let mut bytes = Vec::new();
            for (noise, fragment) in parts {
                bytes.extend(noise);
                bytes.extend(fragment.get(&FRAGMENTS).bytes());
            }
            prop_assert_eq!(unpack_record(&pack_record(&bytes)), bytes);
        }
    }
}
