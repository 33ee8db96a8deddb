//! Keeps the length of a tool's list from looking like a change of type.
//!
//! MCP's Python libraries send a list as one content block for each item. Several blocks are read as
//! an array, but a list of one cannot be told from a tool that returns one object.

use std::borrow::Cow;

use serde_json::Value;

use super::CaseBaseline;
use crate::check::Output;
use crate::drift::baseline::Baseline;
use crate::wire::Severity;

/// The item that was alone may have fields that the first few of a list lack.
const MAX_ITEMS_TRIED: usize = 20;

impl CaseBaseline {
    /// Gives the `view` of `output` as a list, if the case is known to send lists in blocks.
    pub(super) fn as_list_if_in_blocks<'a>(
        &mut self,
        view: Cow<'a, Value>,
        output: &Output,
    ) -> Cow<'a, Value> {
        match &*view {
            Value::Object(_) if self.sends_list_in_blocks => {
                Cow::Owned(Value::Array(vec![view.into_owned()]))
            }
            Value::Array(items) if output.has_several_blocks() && !self.sends_list_in_blocks => {
                let has_learned_a_list = self.baseline.samples() == 0 || self.fits(&view);
                if has_learned_a_list {
                    self.sends_list_in_blocks = true;
                } else if items
                    .iter()
                    .take(MAX_ITEMS_TRIED)
                    .any(|item| self.fits(item))
                {
                    // What was learned is the shape of one item.
                    self.baseline = Baseline::default();
                    self.sends_list_in_blocks = true;
                }
                view
            }
            _ => view,
        }
    }

    fn fits(&self, output: &Value) -> bool {
        let changes = self.baseline.differences(output);
        changes.iter().all(|it| it.severity != Severity::Breaking)
    }
}
