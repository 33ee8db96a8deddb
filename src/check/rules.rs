//! Runs a skill's CEL `checks`.

use std::collections::HashMap;

use cel::common::ast::{CallExpr, Expr, IdedExpr, operators};
use cel::{ExecutionError, Value as Cel};
use serde_json::Value;

use super::{Fault, Redactor};
use crate::spec::Rule;
use crate::wire::Reason;

const WIDEN: &str = "@widen";

pub fn verify(rules: &[Rule], params: &Value, output: &Value, redactor: &Redactor) -> Result<(), Fault> {
    if rules.is_empty() {
        return Ok(());
    }
    let mut context = Rule::context();
    context.add_variable_from_value("output", to_cel(output));
    context.add_variable_from_value("params", to_cel(params));
    let _ = context.add_function(WIDEN, |value: Cel| -> cel::ResolveResult {
        Ok(if let Cel::Int(whole) = value { Cel::Float(whole as f64) } else { value })
    });

    let mut broken = Ok(());
    for Rule { source, program } in rules {
        // JSON has one kind of number and CEL two, so `10 + 1.9` gets a second try with doubles throughout.
        let result = program.execute(&context).or_else(|error| {
            let mut widened = program.expression().clone();
            widen_arithmetic(&mut widened);
            context.resolve(&widened).map_err(|_| error)
        });
        let failure = |what: &str| {
            let seen = values_named_in(source, params, output, redactor);
            Err(Fault::new(Reason::Check, format!("expected `{source}`, {what}{seen}")))
        };
        match result {
            Ok(Cel::Bool(true)) => {}
            Ok(Cel::Bool(false)) => return failure("got false"),
            Ok(Cel::Null) => return failure("got null"),
            Ok(_) => {
                broken = Err(Fault::ours(format!("the check `{source}` must give true or false; add a comparison")))
            }
            Err(error) if is_the_rules_fault(&error) || !program.references().has_variable("output") => {
                broken = Err(Fault::ours(format!("the check `{source}` cannot run")).with_head(error.to_string()));
            }
            Err(ExecutionError::NoSuchKey(key)) => return failure(&format!("but there is no field `{key}`")),
            Err(_) => return failure("but it does not apply to what came"),
        }
    }
    broken
}

fn is_the_rules_fault(error: &ExecutionError) -> bool {
    match error {
        ExecutionError::FunctionError { function, .. } => function == "matches",
        ExecutionError::UndeclaredReference(_)
        | ExecutionError::InvalidArgumentCount { .. }
        | ExecutionError::MissingArgumentOrTarget
        | ExecutionError::IterationBudgetExceeded { .. }
        | ExecutionError::InternalError(_) => true,
        _ => false,
    }
}

fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| Cel::Float(number.as_f64().unwrap_or(f64::NAN)), Cel::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn widen_arithmetic(expression: &mut IdedExpr) {
    match &mut expression.expr {
        Expr::Call(CallExpr { func_name, target, args }) => {
            target.iter_mut().for_each(|target| widen_arithmetic(target));
            let is_arithmetic = [operators::ADD, operators::SUBSTRACT, operators::MULTIPLY, operators::DIVIDE]
                .contains(&func_name.as_str());
            for argument in args {
                widen_arithmetic(argument);
                if is_arithmetic {
                    let inner = IdedExpr { id: argument.id, expr: std::mem::take(&mut argument.expr) };
                    argument.expr = Expr::Call(CallExpr { func_name: WIDEN.into(), target: None, args: vec![inner] });
                }
            }
        }
        Expr::Comprehension(each) => {
            widen_arithmetic(&mut each.iter_range);
            widen_arithmetic(&mut each.loop_step);
        }
        _ => {}
    }
}

/// ` (output.total is -5)`, for each plain path in the rule, as far as that path exists.
fn values_named_in(source: &str, params: &Value, output: &Value, redactor: &Redactor) -> String {
    let mut seen = Vec::new();
    for path in source.split(|c: char| !(c.is_alphanumeric() || "_.[]".contains(c))) {
        let mut steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let (mut name, mut value) = match steps.next() {
            Some(root @ "output") => (root.to_owned(), output),
            Some(root @ "params") => (root.to_owned(), params),
            _ => continue,
        };
        for step in steps {
            (name, value) = match (value.get(step), step.parse().ok().and_then(|index: usize| value.get(index))) {
                (Some(field), _) => (format!("{name}.{step}"), field),
                (_, Some(item)) => (format!("{name}[{step}]"), item),
                _ => break,
            };
        }
        let said = format!("{name} is {}", redactor.preview(value));
        if !seen.contains(&said) {
            seen.push(said);
        }
    }
    if seen.is_empty() { String::new() } else { format!(" ({})", seen.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Blame;
    use serde_json::json;

    fn run(source: &str) -> Result<(), (Blame, String)> {
        let output = json!({"total": 11.5, "net": 10, "tax": 1.5, "id": "A1", "orders": [{"n": 1}, {"n": 2.5}]});
        let (rule, redactor) = (Rule::try_from(source.to_owned()).unwrap(), Redactor::default());
        verify(&[rule], &json!({"id": "A1"}), &output, &redactor)
            .map_err(|fault| (fault.blame, fault.message(&redactor)))
    }

    #[test]
    fn whole_and_fractional_numbers_mix() {
        for source in [
            "output.total >= 0 && output.net > 9.5",
            "output.total == output.net + output.tax",
            "output.net + 1 == 11 && output.net % 2 == 0",
            "output.orders.all(order, order.n * 2 >= 2)",
            "size(output.orders) > 0 || output.total == 0",
            "output.id == params.id && output.id.matches('^A') && has(output.tax) && type(output.id) == string",
        ] {
            assert_eq!(run(source), Ok(()), "{source}");
        }
    }

    #[test]
    fn a_failure_shows_the_values() {
        let expected =
            "expected `output.orders[0].n > output.net`, got false (output.orders[0].n is 1, output.net is 10)";
        assert_eq!(run("output.orders[0].n > output.net"), Err((Blame::Skill, expected.into())));
        assert!(matches!(run("output.sum > 0"), Err((Blame::Skill, message)) if message.contains("no field `sum`")));
        assert!(matches!(run("output.id > 0"), Err((Blame::Skill, _))));
    }

    #[test]
    fn a_broken_check_is_not_held_against_the_skill() {
        for source in ["output.total", "output.id.matches('(')", "params.nope == 1"] {
            assert!(matches!(run(source), Err((Blame::Monitor, _))), "{source}");
        }
        for source in ["total > 0", "len(output.orders) > 0", "output.total >"] {
            assert!(Rule::try_from(source.to_owned()).is_err(), "{source}");
        }
    }
}
