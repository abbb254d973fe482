//! What a CRD and an APIResourceSchema have in common.

use super::schema;
use crate::{Error, ErrorKind, Resource, Result};
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// An API's versions and their schemas, from a CustomResourceDefinition or an APIResourceSchema.
#[derive(Clone, Debug)]
pub struct Definition {
    pub(super) resource: Resource,
    pub(super) is_crd: bool,
    /// Its kind and its scope.
    pub(super) shape: [Value; 2],
    pub(super) storage: String,
    pub(super) has_webhook: bool,
    versions: Vec<Version>,
}

#[derive(Clone, Debug)]
struct Version {
    name: String,
    is_served: bool,
    has_status: bool,
    schema: Value,
}

impl Definition {
    /// Reads a manifest of either kind, as JSON or as any type that serializes to it.
    ///
    /// # Errors
    /// If it is of another kind, or does not name one resource and exactly one storage version.
    pub fn new(manifest: &impl Serialize) -> Result<Self> {
        let invalid =
            |why: &str| Error::new(ErrorKind::InvalidInput, format!("the definition {why}"));
        let manifest = serde_json::to_value(manifest).map_err(|_| invalid("is not JSON"))?;
        let is_crd = match manifest["kind"].as_str() {
            Some("CustomResourceDefinition") => true,
            Some("APIResourceSchema") => false,
            _ => {
                return Err(invalid(
                    "is neither a CustomResourceDefinition nor an APIResourceSchema",
                ));
            }
        };
        let spec = &manifest["spec"];
        let plural = spec["names"]["plural"].as_str();
        let plural = plural.ok_or_else(|| invalid("has no spec.names.plural"))?;
        let resource = Resource::new(spec["group"].as_str().unwrap_or_default(), plural)?;
        let (mut versions, mut storage) = (Vec::new(), Vec::new());
        for version in spec["versions"].as_array().into_iter().flatten() {
            let name = version["name"].as_str();
            let name = name.ok_or_else(|| invalid("has a version without a name"))?;
            resource.clone().with_version(name)?;
            let flag = |field: &str| match version[field] {
                Value::Bool(flag) => Ok(flag),
                Value::Null => Ok(false),
                _ => Err(invalid(&format!(
                    "has a {field} of {name} that is not true or false"
                ))),
            };
            let schema = &version["schema"];
            // A CRD from before structural schemas may prune nothing.
            let schema = if spec["preserveUnknownFields"] == true {
                &*schema::ANYTHING
            } else if is_crd {
                &schema["openAPIV3Schema"]
            } else {
                schema
            };
            // Taking a missing schema for one that keeps everything would pass any check.
            if !schema.is_object() || schema.get("openAPIV3Schema").is_some() {
                let field = if is_crd {
                    "schema.openAPIV3Schema"
                } else {
                    "schema"
                };
                return Err(invalid(&format!(
                    "has no schema directly under {field} of {name}"
                )));
            }
            if versions.iter().any(|it: &Version| it.name == name) {
                return Err(invalid(&format!("has the version {name} twice")));
            }
            storage.extend(flag("storage")?.then(|| name.to_owned()));
            versions.push(Version {
                name: name.to_owned(),
                is_served: flag("served")?,
                has_status: version["subresources"]["status"].is_object(),
                schema: schema.clone(),
            });
        }
        let Ok([storage]) = <[String; 1]>::try_from(storage) else {
            return Err(invalid("needs exactly one version with storage: true"));
        };
        let has_webhook = match &spec["conversion"]["strategy"] {
            strategy if strategy == "Webhook" => true,
            strategy if strategy == "None" || strategy.is_null() => false,
            _ => {
                return Err(invalid(
                    "has a conversion.strategy that is neither None nor Webhook",
                ));
            }
        };
        Ok(Self {
            resource,
            is_crd,
            shape: [spec["names"]["kind"].clone(), spec["scope"].clone()],
            storage,
            has_webhook,
            versions,
        })
    }

    /// Whether it can replace `today` without loss, whichever objects exist: it prunes no field,
    /// and drops or unserves no version. If not, [`Versions::check`](super::Versions::check) tells
    /// whether today's objects allow it.
    pub fn keeps(&self, today: &Self) -> bool {
        let keeps = |version: &Version| {
            self.has(&version.name)
                && (self.serves(&version.name) || !version.is_served)
                && self.lacks(today, &version.name).is_empty()
        };
        self.resource == today.resource
            && self.shape == today.shape
            && today.versions.iter().all(keeps)
    }

    /// The fields of today's `version` that it would newly prune, each with the versions that lack it.
    pub(super) fn lacks(&self, today: &Self, version: &str) -> BTreeMap<String, BTreeSet<String>> {
        let (from, mut lacking) = (today.schema(version), BTreeMap::<_, BTreeSet<_>>::new());
        // An object passes through its own version's new schema and, without a webhook, through
        // the storage version's and that of the request.
        let others = self.served().chain([self.storage.as_str(), version]);
        for other in others.filter(|other| *other == version || !self.has_webhook) {
            let mut paths = schema::pruned(from, self.schema(other), None);
            // That a served version lacks another's field is no news if it does today.
            if other != self.storage && today.serves(other) && !today.has_webhook {
                paths = &paths - &schema::pruned(from, today.schema(other), None);
            }
            for path in paths {
                lacking.entry(path).or_default().insert(other.to_owned());
            }
        }
        lacking
    }

    fn version(&self, name: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.name == name)
    }

    pub(super) fn has(&self, version: &str) -> bool {
        self.version(version).is_some()
    }

    pub(super) fn serves(&self, version: &str) -> bool {
        self.version(version).is_some_and(|it| it.is_served)
    }

    pub(super) fn served(&self) -> impl Iterator<Item = &str> {
        let served = self.versions.iter().filter(|version| version.is_served);
        served.map(|version| version.name.as_str())
    }

    pub(super) fn has_status(&self, version: &str) -> bool {
        self.version(version).is_some_and(|it| it.has_status)
    }

    /// Null for a version that it lacks.
    pub(super) fn schema(&self, version: &str) -> &Value {
        self.version(version).map_or(&Value::Null, |it| &it.schema)
    }

    /// What any write prunes of an object that is stored at `version`: of `object`, or of any.
    pub(super) fn pruned_by_storage(
        &self,
        version: &str,
        object: Option<&Value>,
    ) -> BTreeSet<String> {
        if self.has_webhook {
            return BTreeSet::new();
        }
        schema::pruned(self.schema(version), self.schema(&self.storage), object)
    }
}

/// The `v1` of `example.io/v1`.
pub(super) fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}
