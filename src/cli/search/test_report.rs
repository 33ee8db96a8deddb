//! Prints the results of routing tests, as text, JSON or JUnit XML.

use anstream::println;
use serde::Serialize;
use serde_json::json;

use super::{SearchOptions, print_warnings};
use crate::cli::exit::Exit;
use crate::cli::junit::{self, TestCase};
use crate::cli::style::{self, paint, print_json};
use crate::embeddings::RoutingTestRun;
use crate::model::Outcome;
use crate::search::CaseResult;
use crate::text::{count, one_line};

const MAX_QUERY_CHARS: usize = 200;

#[derive(Serialize)]
struct TestSummary {
    cases: usize,
    passed: usize,
    /// The mean share of a case's expected skills that are among its matches.
    recall: Option<f64>,
    /// The cases that expect no skill.
    expecting_nothing: usize,
    /// Those of them for which nothing fitted.
    nothing_fits_rightly: usize,
    /// The cases that expect a skill, and for which nothing fitted.
    nothing_fits_wrongly: usize,
}

impl TestSummary {
    fn of(results: &[CaseResult]) -> Self {
        let number = |holds: fn(&&CaseResult) -> bool| results.iter().filter(holds).count();
        let recalls: Vec<_> = results.iter().filter_map(CaseResult::recall).collect();
        Self {
            cases: results.len(),
            passed: number(|it| it.passed),
            recall: (!recalls.is_empty())
                .then(|| recalls.iter().sum::<f64>() / recalls.len() as f64),
            expecting_nothing: number(|it| it.expect.is_empty()),
            nothing_fits_rightly: number(|it| it.matches.is_empty() && it.passed),
            nothing_fits_wrongly: number(|it| it.matches.is_empty() && !it.passed),
        }
    }

    fn print(&self, top: u16) {
        let (style, symbol) = if self.passed == self.cases {
            (style::GOOD, '✓')
        } else {
            (style::BAD, '✗')
        };
        let verdict = format!(
            "{symbol} {} of {} passed",
            self.passed,
            count(self.cases, "case")
        );
        println!("{}", paint(style, verdict));
        if let Some(recall) = self.recall {
            println!(
                "{:.1}% of the expected skills are in the first {top}",
                recall * 100.0
            );
        }
        if self.expecting_nothing + self.nothing_fits_wrongly > 0 {
            println!(
                "\"Nothing fits\" was the answer rightly in {} of {}, and wrongly in {} of {}",
                self.nothing_fits_rightly,
                self.expecting_nothing,
                self.nothing_fits_wrongly,
                self.cases - self.expecting_nothing
            );
        }
    }
}

pub(super) fn report(
    run: &RoutingTestRun,
    warnings: &[String],
    options: &SearchOptions,
) -> anyhow::Result<Exit> {
    let summary = TestSummary::of(&run.results);
    print_warnings(warnings);
    if options.json {
        print_json(&json!({
            "results": run.results,
            "summary": summary,
            "used_embeddings": run.used_embeddings,
            "warnings": warnings,
        }))?;
    } else {
        for result in &run.results {
            if let Some(miss) = &result.miss {
                let place = paint(style::FAINT, format_args!("line {}:", result.line));
                let query = one_line(&result.query, MAX_QUERY_CHARS);
                println!("{} {place} {query}\n    {miss}", paint(style::BAD, '✗'));
            }
        }
        summary.print(options.top);
    }
    if let Some(path) = &options.junit {
        junit::write(path, run.results.iter().map(test_case))?;
    }
    Ok(if summary.passed == summary.cases {
        Exit::Success
    } else {
        Exit::Failed
    })
}

fn test_case(result: &CaseResult) -> TestCase {
    let matches = result.matches.iter();
    TestCase {
        name: one_line(&result.query, MAX_QUERY_CHARS),
        seconds: 0.0,
        outcome: if result.passed {
            Outcome::Pass
        } else {
            Outcome::Fail
        },
        kind: "routing".into(),
        message: result.miss.clone().unwrap_or_default(),
        details: matches
            .map(|it| format!("{:.2} {}", it.score, it.skill))
            .collect(),
    }
}
