//! Reads a file of routing tests from disk.

use std::path::Path;

use super::files;
use super::problems::report_unreadable;
use crate::config::{Problems, parse_routing_tests};
use crate::model::{FileLine, RoutingCase};

/// The cases that can be read. Each mistake is added to `problems`.
pub(crate) fn read_routing_tests(path: &Path, problems: &mut Problems) -> Vec<RoutingCase> {
    match files::read(path) {
        Ok(text) => parse_routing_tests(&text, &FileLine::start_of(path), problems),
        Err(error) => {
            report_unreadable(path, &error, problems);
            Vec::new()
        }
    }
}
