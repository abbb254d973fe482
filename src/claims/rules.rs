//! Which claim labels an object should have. A pure decision.

use super::{
    binding::{ClaimLabels, Export},
    label::{LABEL_PREFIX, REFLEXIVE_VALUE},
};
use crate::{Binding, Full, Key, Object, Resource};
use std::{collections::BTreeMap, fmt};

/// One permission-claim label that is missing, stale or has another value than it should.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrongLabel {
    key: String,
    found: Option<String>,
    expected: Option<String>,
    binding: Option<Key>,
}

impl WrongLabel {
    /// The label's key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The value that the object has, if any.
    pub fn found(&self) -> Option<&str> {
        self.found.as_deref()
    }

    /// The value that it should have, if any.
    pub fn expected(&self) -> Option<&str> {
        self.expected.as_deref()
    }

    /// The APIBinding to the label's export, unless the workspace no longer has one.
    pub fn binding(&self) -> Option<&Key> {
        self.binding.as_ref()
    }
}

impl fmt::Display for WrongLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match (self.found(), self.expected()) {
            (None, expected) => write!(f, "lacks {key}={}", expected.unwrap_or_default()),
            (Some(_), None) => write!(f, "should not have {key}"),
            (Some(found), Some(expected)) => write!(f, "has {key}={found} instead of {expected}"),
        }
    }
}

pub(super) fn is_binding(resource: &Resource) -> bool {
    (resource.group(), resource.plural()) == ("apis.kcp.io", "apibindings")
}

/// How the claim labels of `object` differ from what `bindings`, those of its workspace, ask for.
///
/// As in kcp, a binding's phase, its deletion and the export's own claims play no part.
pub(super) fn wrong_labels(object: &Object, bindings: &[Full<Binding>]) -> Vec<WrongLabel> {
    let has_labels = object
        .labels()
        .any(|(key, _)| key.starts_with(LABEL_PREFIX));
    // Hashing is dear, and most bindings claim nothing.
    let matters = |binding: &&Full<Binding>| {
        has_labels || is_binding(object.resource()) || binding.permission_claims() != "[]"
    };
    let bindings = bindings
        .iter()
        .filter(matters)
        .map(|binding| Some((binding, ClaimLabels::of(binding)?)));
    let Some(mut bindings) = bindings.collect::<Option<Vec<_>>>() else {
        return Vec::new();
    };
    bindings.sort_by_key(|(binding, _)| binding.object().name());
    let mut expected: BTreeMap<&str, (&Object, Option<&str>)> = BTreeMap::new();
    let mut may_have_others = false;
    for (binding, labels) in &bindings {
        let is_itself = is_binding(object.resource()) && binding.object().name() == object.name();
        let mut claims = labels
            .claims
            .iter()
            .filter(|claim| claim.covers(object.resource()));
        match &labels.export {
            Export::Missing => {}
            Export::Unknown => may_have_others |= is_itself || claims.next().is_some(),
            Export::Found { label_key } => {
                let wanted = expected
                    .entry(label_key)
                    .or_insert((binding.object(), None));
                let claim = claims.rfind(|claim| {
                    claim
                        .selector
                        .as_ref()
                        .is_some_and(|selector| object.matches(selector))
                });
                match claim {
                    Some(claim) => *wanted = (binding.object(), Some(&claim.label_value)),
                    None if is_itself && wanted.1.is_none() => {
                        *wanted = (binding.object(), Some(REFLEXIVE_VALUE))
                    }
                    None => {}
                }
            }
        }
    }
    let strays = object
        .labels()
        .map(|(key, _)| key)
        .filter(|key| key.starts_with(LABEL_PREFIX) && !expected.contains_key(key));
    let strays = strays
        .filter(|_| !may_have_others)
        .map(|key| (key, None, None));
    let known = expected
        .iter()
        .map(|(key, (binding, value))| (*key, Some(*binding), *value));
    let wrong = known
        .chain(strays)
        .filter(|(key, _, value)| object.label(key) != *value);
    wrong
        .map(|(key, binding, value)| WrongLabel {
            key: key.to_owned(),
            found: object.label(key).map(str::to_owned),
            expected: value.map(str::to_owned),
            binding: binding.map(Object::key),
        })
        .collect()
}
