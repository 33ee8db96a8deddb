//! A CEL expression from `checks`, compiled.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use cel::{Env, Program, RuntimeOptions};
use serde::Deserialize;

use super::problem::near_miss;

const MAX_CHARS: usize = 2000;
const MAX_NESTING: usize = 32;
const MAX_ITERATIONS: u64 = 1_000_000;
const VARIABLES: [&str; 2] = ["output", "params"];
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Rule {
    pub source: String,
    pub program: Arc<Program>,
}

impl Rule {
    /// An empty context to run rules in.
    pub fn context<'a>() -> cel::Context<'a, 'a> {
        cel::Context::with_env(ENV.clone())
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let depths = source.chars().scan(0, |depth: &mut usize, c| {
            *depth = (*depth + usize::from("([{".contains(c))).saturating_sub(usize::from(")]}".contains(c)));
            Some(*depth)
        });
        if source.chars().count() > MAX_CHARS || depths.max() > Some(MAX_NESTING) {
            return Err(format!("a check may have {MAX_CHARS} characters and {MAX_NESTING} nested brackets; split it"));
        }
        let program = ENV.compile(&source).map_err(|errors| {
            let column = errors.errors.first().map_or(1, |error| error.pos.1);
            format!("not valid CEL near column {column}; write a condition like `output.total >= 0 && has(output.id)`")
        })?;
        let is_known = |name: &&str| VARIABLES.contains(name) || TYPE_NAMES.contains(name) || *name == "optional";
        if let Some(name) = program.references().variables().into_iter().filter(|name| !is_known(name)).min() {
            let meant = near_miss(name, VARIABLES).map_or(format!("output.{name}"), String::from);
            return Err(format!("a check sees only `output` and `params`; for `{name}`, did you mean `{meant}`?"));
        }
        let is_unknown = |name: &&str| name.chars().all(char::is_alphanumeric) && ENV.function(name).is_none();
        if let Some(name) = program.references().functions().into_iter().filter(is_unknown).min() {
            return Err(format!(
                "CEL has no function `{name}`; it has size, has, matches, contains, all, exists and others"
            ));
        }
        Ok(Self { source, program: Arc::new(program) })
    }
}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}
