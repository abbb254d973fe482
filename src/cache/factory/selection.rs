//! Which resources a factory wants.

use crate::{
    model::{Resource, Result},
    wire::list::Filter,
};
use std::time::Duration;

/// Nothing in these groups is stored, though a virtual workspace offers to list a claimed review.
const REVIEW_GROUPS: [&str; 2] = ["authentication.k8s.io", "authorization.k8s.io"];

#[derive(Clone, Debug)]
pub(super) enum Pattern {
    All,
    Group(String),
    Resource(Resource),
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Ok(match text.strip_prefix("*.") {
            _ if text == "*" => Self::All,
            Some(group) => Self::Group(Resource::new(group, "any")?.group().to_owned()),
            None => Self::Resource(text.parse()?),
        })
    }

    fn matches(&self, resource: &Resource) -> bool {
        match self {
            Self::All => true,
            Self::Group(group) => resource.group() == group,
            Self::Resource(named) => named.same_group_resource(resource),
        }
    }

    fn touches(&self, group: &str) -> bool {
        match self {
            Self::All => true,
            Self::Group(own) => own == group,
            Self::Resource(named) => named.group() == group,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct ResourceSelection {
    pub(super) include: Vec<Pattern>,
    pub(super) exclude: Vec<Pattern>,
    pub(super) verbs: Vec<String>,
    pub(super) filter: Filter,
    pub(super) max_informers: usize,
    pub(super) discovery_interval: Duration,
}

impl Default for ResourceSelection {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            verbs: vec!["list".to_owned(), "watch".to_owned()],
            filter: Filter::default(),
            max_informers: 1000,
            discovery_interval: Duration::from_secs(30),
        }
    }
}

impl ResourceSelection {
    pub(super) fn wants(&self, resource: &Resource, supports: impl Fn(&str) -> bool) -> bool {
        (self.include.is_empty() || self.include.iter().any(|pattern| pattern.matches(resource)))
            && !self.exclude.iter().any(|pattern| pattern.matches(resource))
            && self.verbs.iter().all(|verb| supports(verb))
    }

    /// A group that cannot matter is not discovered, so it cannot be a problem either.
    pub(super) fn may_want(&self, group: &str) -> bool {
        !REVIEW_GROUPS.contains(&group)
            && (self.include.is_empty()
                || self.include.iter().any(|pattern| pattern.touches(group)))
            && !self
                .exclude
                .iter()
                .any(|pattern| !matches!(pattern, Pattern::Resource(_)) && pattern.touches(group))
    }

    /// The resource as an `include` spelled it, which may add a version or an identity.
    pub(super) fn spelling(&self, resource: &Resource) -> Resource {
        let named = self.include.iter().find_map(|pattern| match pattern {
            Pattern::Resource(named) if named.same_group_resource(resource) => Some(named),
            _ => None,
        });
        named.unwrap_or(resource).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reviews_are_never_watched() {
        let all = ResourceSelection::default();
        assert!(!all.may_want("authorization.k8s.io") && !all.may_want("authentication.k8s.io"));
        assert!(all.may_want("rbac.authorization.k8s.io"));
    }
}
