//! Writes results as JUnit XML, which CI services display.
//!
//! This only formats results, and has no say in the exit code.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::model::{Outcome, ProbeResult};

/// One probed skill, or one routing test. Its texts must be free of control characters.
pub(crate) struct TestCase {
    pub name: String,
    pub seconds: f64,
    pub outcome: Outcome,
    /// The kind of failure, in a word.
    pub kind: String,
    pub message: String,
    /// The lines that follow the message.
    pub details: Vec<String>,
}

impl From<&ProbeResult> for TestCase {
    fn from(result: &ProbeResult) -> Self {
        let changes = result.changes.iter();
        Self {
            name: result.skill.to_string(),
            seconds: result.latency_ms.unwrap_or_default() / 1e3,
            outcome: result.outcome,
            kind: result.reason.map(|it| it.to_string()).unwrap_or_default(),
            message: result.message.clone(),
            details: changes
                .map(|it| format!("{} {}: {}", it.severity, it.path, it.message))
                .collect(),
        }
    }
}

/// The child element that marks a test case with this outcome. A case that passed has none.
fn element_for(outcome: Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Pass => None,
        Outcome::Fail | Outcome::Drift => Some("failure"),
        Outcome::Inconclusive => Some("error"),
        Outcome::Skipped => Some("skipped"),
    }
}

/// Writes the report to `path`, and creates its folder if that is missing.
pub(crate) fn write(path: &Path, cases: impl Iterator<Item = TestCase>) -> anyhow::Result<()> {
    write_file(path, &Vec::from_iter(cases))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn write_file(path: &Path, results: &[TestCase]) -> io::Result<()> {
    std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
    let mut xml = Writer::new_with_indent(BufWriter::new(File::create(path)?), b' ', 2);
    let count = |element| {
        results
            .iter()
            .filter(|result| element_for(result.outcome) == Some(element))
            .count()
            .to_string()
    };
    let tests = results.len().to_string();
    let failures = count("failure");
    let errors = count("error");
    let skipped = count("skipped");
    let totals = [
        ("name", "skillwatch"),
        ("tests", &tests),
        ("failures", &failures),
        ("errors", &errors),
        ("skipped", &skipped),
    ];
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites")
        .with_attributes(totals)
        .write_inner_content(|xml| {
            xml.create_element("testsuite")
                .with_attributes(totals)
                .write_inner_content(|xml| {
                    for result in results {
                        write_case(xml, result)?;
                    }
                    Ok(())
                })?;
            Ok(())
        })?;
    xml.into_inner().flush()
}

fn write_case(xml: &mut Writer<impl Write>, result: &TestCase) -> io::Result<()> {
    let seconds = format!("{:.3}", result.seconds);
    let case = xml.create_element("testcase").with_attributes([
        ("classname", "skillwatch"),
        ("name", &result.name),
        ("time", &seconds),
    ]);
    let Some(element) = element_for(result.outcome) else {
        case.write_empty()?;
        return Ok(());
    };
    let mut text = result.message.clone();
    for line in &result.details {
        text += &format!("\n{line}");
    }
    case.write_inner_content(|xml| {
        xml.create_element(element)
            .with_attributes([("type", &*result.kind), ("message", &result.message)])
            .write_text_content(BytesText::new(&text))?;
        Ok(())
    })?;
    Ok(())
}
