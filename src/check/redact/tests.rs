//! Tests that secrets are found in every encoding, and that no part of one is left.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use proptest::prelude::*;
use serde_json::json;

use super::*;

fn redactor(values: &[&str]) -> Redactor {
    let mut secrets = Secrets::default();
    for value in values {
        secrets.add(value);
    }
    Redactor::new(&secrets)
}

#[test]
fn echoed_forms_are_found() {
    let redactor = redactor(&["Bearer s3/cr\"et+é"]);
    for echo in [
        "s3/cr\"et+é",
        r#"s3\/cr\"et+é"#,
        r#"s3/cr\"et+\u00e9"#,
        "s3%2Fcr%22et%2B%C3%A9",
        "s3%2fcr%22et%2b%c3%a9",
    ] {
        assert_eq!(redactor.text(&format!("got {echo}.")), "got [redacted].");
    }
    for user in ["a", "ab", "abc"] {
        assert!(redactor.finds_secret_in(&STANDARD_NO_PAD.encode(format!("{user}:s3/cr\"et+é"))));
    }
}

#[test]
fn html_and_issued_tokens_are_found() {
    let redactor = redactor(&["it's<1>"]);
    drop(
        redactor
            .sharing_tokens_with(&redactor)
            .learn_token("issued-1"),
    );
    assert_eq!(
        redactor.text("it&#x27;s&lt;1&gt; issued-1"),
        "[redacted] [redacted]"
    );
}

#[test]
fn only_tokens_that_nothing_uses_are_forgotten() {
    let redactor = redactor(&[]);
    let _in_use = redactor.learn_token("kept-token");
    for number in 0..=2 * MAX_RETIRED_TOKENS {
        drop(redactor.learn_token(&format!("token-{number}!")));
    }
    assert_eq!(
        redactor.text("kept-token token-0! token-127!"),
        "[redacted] token-0! [redacted]"
    );
}

#[test]
fn a_secret_is_found_in_any_case_and_the_rest_keeps_its_own() {
    let redactor = redactor(&["S3cret-Key"]);
    for padding in ["É ".to_owned(), "É Ab ".repeat(100)] {
        for echo in ["S3cret-Key", "s3cret-key", "S3CRET-KEY"] {
            let text = format!("{padding}{echo}, Z");
            assert!(redactor.finds_secret_in(&text) && redactor.finds_secret_in(echo));
            assert_eq!(redactor.text(&text), format!("{padding}[redacted], Z"));
        }
    }
}

#[test]
fn overlapping_secrets_leave_nothing() {
    assert_eq!(
        redactor(&["abcdef", "defghi"]).text("<abcdefghi>"),
        "<[redacted]>"
    );
}

#[test]
fn a_declaration_with_a_secret_keeps_only_its_name() {
    let redactor = redactor(&["s3cret-key"]);
    let tool = |default: &str| ListedSkill {
        name: "search".into(),
        input_schema: Some(json!({"properties": {"key": {"default": default}}}).into()),
        ..ListedSkill::default()
    };
    let mut harmless = tool("none");
    redactor.withhold_if_secret(&mut harmless);
    assert_eq!(harmless, tool("none"));

    let mut leaky = tool("s3cret-key");
    redactor.withhold_if_secret(&mut leaky);
    assert!(leaky.is_withheld && leaky.name == "search" && leaky.input_schema.is_none());
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn a_cut_line_shows_no_part_of_a_secret(secret in "[G-Z]{8,40}", before in "[0-9 ]{0,60}", cut in 0..80_usize) {
        let line = redactor(&[&secret]).line(&format!("{before}{secret}"), cut);
        prop_assert!(!line.contains(char::is_uppercase), "{}", line);
    }

    #[test]
    fn asking_whether_a_value_would_change_agrees_with_redacting_it(
        value in crate::json_of(&["", "name", "API-Key", "pageToken", "dbPassword", "a S3CRET-key"]),
    ) {
        for redactor in [redactor(&[]), redactor(&["s3cret-key", "1234567"])] {
            prop_assert_eq!(redactor.would_change(&value), redactor.value(&value) != value);
        }
    }
}
