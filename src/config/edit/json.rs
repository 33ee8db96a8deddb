//! Edits JSON, with or without comments, through the syntax tree of `jsonc-parser`.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstContainerNode, CstInputValue, CstLeafNode, CstNode, CstRootNode};
use serde_json::Value;

use super::paths::value_at;

/// `None` unless `text` is a JSON object or list. Flow YAML with unquoted keys is not.
pub(super) fn parse(text: &str) -> Option<CstRootNode> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &options).ok()?;
    matches!(root.value()?, CstNode::Container(_)).then_some(root)
}

/// The text with `path` as it is in `wanted`, which is the whole document after the edit.
pub(super) fn write(root: &CstRootNode, path: &[String], wanted: &Value) -> Option<String> {
    let mut node = root.value()?;
    let mut depth = 0;
    while let Some(next) = path.get(depth).and_then(|key| child(&node, key)) {
        node = next;
        depth += 1;
    }
    let input_at = |depth: usize| value_at(wanted, &path[..depth]).map(to_input);
    match (path.get(depth), node.as_object(), node.as_array()) {
        (Some(key), Some(object), _) => drop(object.append(key, input_at(depth + 1)?)),
        (Some(_), _, Some(list)) => drop(list.append(input_at(depth + 1)?)),
        _ => drop(replace(node, input_at(depth)?)?),
    }
    Some(root.to_string())
}

/// Removes the key or the item at `path`.
pub(super) fn remove(root: &CstRootNode, path: &[String]) -> Option<()> {
    let (key, parents) = path.split_last()?;
    let mut parent = root.value()?;
    for key in parents {
        parent = child(&parent, key)?;
    }
    match parent.as_object() {
        Some(object) => object.get(key)?.remove(),
        None => child(&parent, key)?.remove(),
    }
    Some(())
}

fn child(node: &CstNode, key: &str) -> Option<CstNode> {
    match node.as_array() {
        Some(list) => list.elements().into_iter().nth(key.parse().ok()?),
        None => node.as_object()?.get(key)?.value(),
    }
}

fn replace(node: CstNode, input: CstInputValue) -> Option<CstNode> {
    match node {
        CstNode::Container(CstContainerNode::Object(old)) => old.replace_with(input),
        CstNode::Container(CstContainerNode::Array(old)) => old.replace_with(input),
        CstNode::Leaf(CstLeafNode::StringLit(old)) => old.replace_with(input),
        CstNode::Leaf(CstLeafNode::NumberLit(old)) => old.replace_with(input),
        CstNode::Leaf(CstLeafNode::BooleanLit(old)) => old.replace_with(input),
        CstNode::Leaf(CstLeafNode::NullKeyword(old)) => old.replace_with(input),
        _ => None,
    }
}

fn to_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), to_input(value)))
                .collect(),
        ),
    }
}
