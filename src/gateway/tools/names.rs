//! Gives each skill the name of its tool. This file is pure.
//!
//! Model APIs take 64 characters from `A-Z a-z 0-9 _ -`, and clients add a prefix of their own. A
//! name that has to be changed to fit gets a hash of its skill's id. So it depends on no other
//! skill, and adding a server renames nothing.

use std::collections::HashMap;

use crate::config::ToolNaming;
use crate::text::short_hash;

const MAX_NAME_CHARS: usize = 47;
/// An underscore and six hexadecimal digits.
const SUFFIX_CHARS: usize = 7;
/// How much of the start of a long name is kept. The rest is from its end, which is what tells the
/// tools of one server apart.
const HEAD_CHARS: usize = 12;

/// A skill that needs a name.
pub(super) struct NameRequest<'a> {
    pub id: &'a str,
    /// Its name without the prefix of its source.
    pub short_name: &'a str,
    /// Its server has named it, and clients have taken that name without a gateway.
    pub is_mcp_tool: bool,
    /// It has announced itself, and so gives way to any skill that the user configured.
    pub is_function: bool,
    /// The name that it has in the catalog that is being replaced.
    pub current: Option<&'a str>,
}

/// Two skills that would have the same name under `names: plain`, by their indexes.
#[derive(Debug, PartialEq)]
pub(super) struct NameClash {
    pub name: String,
    pub holder: usize,
    pub left_out: usize,
}

/// The result of [`assign`].
pub(super) struct AssignedNames {
    /// One for each request. Only a skill that a clash leaves out has none.
    pub names: Vec<Option<String>>,
    pub clashes: Vec<NameClash>,
}

/// The name of a skill's tool, unless another has it.
pub(super) fn preferred(request: &NameRequest, naming: ToolNaming) -> String {
    let name = match naming {
        ToolNaming::Plain if request.is_mcp_tool => return request.short_name.to_owned(),
        ToolNaming::Plain => request.short_name.replace('/', "__"),
        ToolNaming::Prefixed => request.id.replace('/', "__"),
    };
    if name.len() <= MAX_NAME_CHARS && name.chars().all(is_accepted) {
        name
    } else {
        with_hash(&name, request.id)
    }
}

/// Names all the skills, whose ids must differ. The result does not depend on their order.
pub(super) fn assign(requests: &[NameRequest], naming: ToolNaming) -> AssignedNames {
    let wanted: Vec<_> = requests.iter().map(|it| preferred(it, naming)).collect();
    // A name stays with the skill that has it, or else goes to the one that the user called so.
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by_key(|&index| {
        let request = &requests[index];
        let name = wanted[index].as_str();
        (
            request.is_function,
            request.current != Some(name),
            request.id != name,
            request.id,
        )
    });

    let mut holders = HashMap::new();
    let mut clashes = Vec::new();
    for index in order {
        let holder = *holders.entry(wanted[index].clone()).or_insert(index);
        if holder != index {
            clashes.push(NameClash {
                name: wanted[index].clone(),
                holder,
                left_out: index,
            });
        }
    }
    if naming == ToolNaming::Prefixed {
        for clash in clashes.drain(..) {
            let mut seed = requests[clash.left_out].id.to_owned();
            while holders.contains_key(&with_hash(&clash.name, &seed)) {
                seed.push('\n');
            }
            holders.insert(with_hash(&clash.name, &seed), clash.left_out);
        }
    }

    let mut names = vec![None; requests.len()];
    for (name, index) in holders {
        names[index] = Some(name);
    }
    AssignedNames { names, clashes }
}

fn is_accepted(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn with_hash(name: &str, seed: &str) -> String {
    let mut stem = name.replace(|c| !is_accepted(c), "_");
    let room = MAX_NAME_CHARS - SUFFIX_CHARS;
    if stem.len() > room {
        let tail_start = stem.len() - (room - HEAD_CHARS - 1);
        stem.replace_range(HEAD_CHARS..tail_start, "-");
    }
    format!("{stem}_{:06x}", short_hash(seed) >> 8)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    fn request(id: &str) -> NameRequest<'_> {
        NameRequest {
            id,
            short_name: id.split_once('/').map_or(id, |(_, tool)| tool),
            is_mcp_tool: id.contains('/'),
            is_function: false,
            current: None,
        }
    }

    fn names_of(ids: &[&str]) -> Vec<String> {
        let requests: Vec<_> = ids.iter().map(|id| request(id)).collect();
        let assigned = assign(&requests, ToolNaming::Prefixed);
        assigned.names.into_iter().flatten().collect()
    }

    #[test]
    fn a_name_that_fits_is_kept_and_a_long_one_keeps_both_ends() {
        assert_eq!(names_of(&["crm/find", "refund"]), ["crm__find", "refund"]);
        let long = &names_of(&["github-enterprise-server/list_pull_request_review_comments"])[0];
        assert!(long.starts_with("github-enter-"), "{long}");
        assert!(long.contains("request_review_comments_"), "{long}");
    }

    #[test]
    fn a_clash_under_plain_leaves_the_name_with_its_holder() {
        let mut requests = [request("a/find"), request("b/find"), request("b/get.all")];
        requests[1].current = Some("find");
        let assigned = assign(&requests, ToolNaming::Plain);
        let names = [None, Some("find".into()), Some("get.all".into())];
        assert_eq!(assigned.names, names);
        let clash = &assigned.clashes[0];
        assert_eq!((clash.holder, clash.left_out), (1, 0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_fit_differ_and_ignore_the_order(
            ids in prop::collection::btree_set("(a|b|__|/|\\.|é|x{30}){1,5}", 1..40),
        ) {
            let mut ids: Vec<&str> = ids.iter().map(String::as_str).collect();
            let names = names_of(&ids);
            prop_assert_eq!(names.iter().collect::<HashSet<_>>().len(), ids.len());
            for name in &names {
                prop_assert!(name.len() <= MAX_NAME_CHARS && name.chars().all(is_accepted));
            }
            ids.reverse();
            let mut reversed = names_of(&ids);
            reversed.reverse();
            prop_assert_eq!(names, reversed);
        }
    }
}
