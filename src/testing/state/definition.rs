//! What defines a resource: names, scope, versions and schemas.

use std::cmp::Reverse;

use serde_json::Value;

use crate::testing::json::Json;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GroupResource {
    pub(crate) group: String,
    pub(crate) plural: String,
}

impl GroupResource {
    pub(crate) fn new(group: &str, plural: &str) -> Self {
        Self {
            group: group.into(),
            plural: plural.into(),
        }
    }

    pub(crate) fn parts(&self) -> (&str, &str) {
        (&self.group, &self.plural)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Builtin,
    /// One of kcp's own CRDs, served in every workspace.
    System,
    Custom,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Version {
    pub(crate) name: String,
    pub(crate) served: bool,
    pub(crate) status: bool,
    /// The warning that every request at this version gets.
    pub(crate) deprecation: Option<String>,
    pub(crate) schema: Value,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Definition {
    pub(crate) resource: GroupResource,
    pub(crate) kind: String,
    pub(crate) singular: String,
    pub(crate) short_names: Vec<Value>,
    pub(crate) namespaced: bool,
    /// In Kubernetes' order of preference.
    pub(crate) versions: Vec<Version>,
    pub(crate) storage: String,
    pub(crate) origin: Origin,
    /// The export's identity hash for a bound resource, else empty.
    pub(crate) identity: String,
    pub(crate) terminating: bool,
}

impl Definition {
    pub(crate) fn from_crd(crd: &Value, origin: Origin) -> Self {
        let (spec, names) = (&crd["spec"], &crd["spec"]["names"]);
        let warning = |v: &Value| match v["deprecationWarning"].as_str() {
            Some(text) => text.into(),
            None => {
                let (group, kind) = (spec["group"].text(), names["kind"].text());
                format!("{group}/{} {kind} is deprecated", v["name"].text())
            }
        };
        let version = |v: &Value| Version {
            name: v["name"].text().into(),
            served: v["served"] == true,
            status: v["subresources"]["status"].is_object(),
            deprecation: (v["deprecated"] == true).then(|| warning(v)),
            schema: v["schema"]["openAPIV3Schema"].clone(),
        };
        let mut versions: Vec<_> = spec["versions"].items().iter().map(version).collect();
        versions.sort_by_cached_key(|v| preference(&v.name));
        let storage = spec["versions"]
            .items()
            .iter()
            .find(|v| v["storage"] == true);
        Self {
            resource: GroupResource::new(spec["group"].text(), names["plural"].text()),
            kind: names["kind"].text().into(),
            singular: names["singular"].text().into(),
            short_names: names["shortNames"].items().to_vec(),
            namespaced: spec["scope"] == "Namespaced",
            versions,
            storage: storage.map_or("", |v| v["name"].text()).into(),
            origin,
            identity: String::new(),
            terminating: crd.is_deleting(),
        }
    }

    pub(crate) fn is_builtin(&self) -> bool {
        self.origin == Origin::Builtin
    }

    pub(crate) fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|v| v.name == name)
    }

    pub(crate) fn served(&self) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(|v| v.served)
    }

    pub(crate) fn serves(&self, version: &str) -> bool {
        self.served().any(|v| v.name == version)
    }

    pub(crate) fn api_version(&self, version: &str) -> String {
        api_version(&self.resource.group, version)
    }
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() {
        version.into()
    } else {
        format!("{group}/{version}")
    }
}

/// Sorts versions as discovery does: stable, beta, alpha, each newest first; then other names.
pub(crate) fn preference(version: &str) -> (Reverse<(u8, u64, u64)>, String) {
    let rank = || {
        let rest = version.strip_prefix('v')?;
        for (stability, word) in [(2, "beta"), (1, "alpha")] {
            if let Some((major, minor)) = rest.split_once(word) {
                return Some((stability, major.parse().ok()?, minor.parse().ok()?));
            }
        }
        Some((3, rest.parse().ok()?, 0))
    };
    (Reverse(rank().unwrap_or_default()), version.into())
}
