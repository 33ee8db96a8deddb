//! Recognizes an error which says that the record asked about is there, but has nothing of the kind
//! that the skill reads, such as a sheet with no formulas or a repository with no commits.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::blame::whole_word_starts;
use super::cause::describes_outage;
use crate::check::Fault;
use crate::model::schema::children;

/// A record is named near the start of an error, so the rest of a long one is not read.
const MAX_READ_BYTES: usize = 1000;

/// The words that follow the record's name, as in "A1:D7 holds no formula".
static LACKS_AFTER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r#"(?i)^['"`)\]]*( currently| still)? (is empty\b|(has|holds|contains) no\b"#,
        r"|(does not|doesn't) (have|hold|contain) any\b|(没有|不包含)任何)",
    );
    Regex::new(pattern).expect("the pattern is valid")
});

/// The words that lead up to it, as in "no formulas in sheet Orders".
static LACKS_BEFORE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?i)\bno (\w+ ){1,3}(in|on)( the)?( \w+)?:? ['"`(\[]*$"#;
    Regex::new(pattern).expect("the pattern is valid")
});

impl Fault {
    /// Whether the skill says that a record which `params` name has nothing to give. "The pool has
    /// no connections" does not count, since it is not about a parameter.
    pub(crate) fn is_about_empty_record(&self, params: &Value) -> bool {
        let evidence = self.evidence();
        let text = &evidence[..evidence.floor_char_boundary(MAX_READ_BYTES)];
        if self.is_not_found() && text.contains(" is empty") {
            return true;
        }
        let mut names = children(params).filter_map(|value| match value {
            Value::String(name) if !name.is_empty() => Some(name.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        });
        self.blame.is_refusal()
            && !describes_outage(text)
            && names.any(|name| says_it_lacks_content(text, &name))
    }
}

fn says_it_lacks_content(text: &str, name: &str) -> bool {
    whole_word_starts(text, name).any(|start| {
        let (before, after) = (&text[..start], &text[start + name.len()..]);
        LACKS_AFTER_NAME.is_match(after) || LACKS_BEFORE_NAME.is_match(before)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::check::Blame;
    use crate::wire::Reason;

    #[test]
    fn only_a_lack_in_the_named_record_counts() {
        let params = json!({"sheet": "Orders", "range": "A1", "issue": 7});
        for (error, expected) in [
            ("Error executing tool trace: A1 holds no formula.", true),
            ("Sheet 'Orders' contains no charts", true),
            ("issue 7 does not have any comments", true),
            ("`Orders` is empty", true),
            ("No pivot tables in sheet \"Orders\".", true),
            ("The stream is empty or does not exist", true),
            ("Sheet Orders does not exist", false),
            ("issue 17 has no comments", false),
            ("Orders: the pool has no free slots", false),
            ("Orders has no attribute 'rows'", false),
            ("stream Orders has no leader", false),
            ("Orders has no active connection", false),
            ("no permission on Orders", false),
            ("no space left on Orders", false),
        ] {
            let fault = Fault::unclear("it failed").with_evidence(error);
            let fault = super::super::blame::assign_blame(fault, None, &params);
            assert_eq!(fault.is_about_empty_record(&params), expected, "{error}");
        }
    }

    #[test]
    fn a_crash_is_never_an_empty_record() {
        let fault = Fault::new(Reason::Error, "HTTP 500")
            .with_evidence("Orders has no rows")
            .with_blame(Blame::Crash);
        assert!(!fault.is_about_empty_record(&json!({"table": "Orders"})));
    }
}
