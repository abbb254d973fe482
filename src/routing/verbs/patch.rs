//! The kinds of patch, and the guard that each one takes.

use super::{body, builder::ObjectRef};
use crate::model::{Error, Result};
use serde::Serialize;
use serde_json::{Value, json};

pub(super) const MERGE_PATCH: &str = "application/merge-patch+json";

/// A patch, with the versions whose schema it was written for. It is sent at no other.
///
/// ```
/// use kcp_kube::Patch;
/// use serde_json::json;
///
/// let resize = Patch::merge("v1", json!({"spec": {"size": 3}})).or_version("v2");
/// let apply = Patch::apply(json!({"apiVersion": "example.io/v2", "kind": "Widget", "spec": {"size": 3}}));
/// ```
#[derive(Clone)]
pub struct Patch {
    pub(super) kind: PatchKind,
    versions: Vec<String>,
    body: Result<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PatchKind {
    Merge,
    Strategic,
    Json,
    Apply,
}

impl Patch {
    fn new(kind: PatchKind, version: Option<String>, body: impl Serialize) -> Self {
        Self {
            kind,
            versions: Vec::from_iter(version),
            body: body::to_json(&body),
        }
    }

    /// A JSON merge patch (RFC 7386).
    pub fn merge(version: impl Into<String>, body: impl Serialize) -> Self {
        Self::new(PatchKind::Merge, Some(version.into()), body)
    }

    /// A strategic merge patch, which only built-in resources accept.
    pub fn strategic(version: impl Into<String>, body: impl Serialize) -> Self {
        Self::new(PatchKind::Strategic, Some(version.into()), body)
    }

    /// A JSON patch (RFC 6902): an array of operations. It is never repeated after a lost reply.
    pub fn json(version: impl Into<String>, operations: impl Serialize) -> Self {
        Self::new(PatchKind::Json, Some(version.into()), operations)
    }

    /// A server-side apply, at the version in the body's `apiVersion`. The name and namespace may
    /// be left out.
    ///
    /// Through a virtual workspace, kcp records an apply as an update. There, use
    /// [`force`](crate::PatchRequest::force), and remove fields with a merge patch.
    pub fn apply(body: impl Serialize) -> Self {
        Self::new(PatchKind::Apply, None, body)
    }

    /// Says that the patch is also right for `version`. An apply has only one.
    #[must_use]
    pub fn or_version(mut self, version: impl Into<String>) -> Self {
        self.versions.push(version.into());
        self
    }

    /// Checks the patch against the object that it is for.
    pub(super) fn prepare(self, object_ref: &ObjectRef) -> Result<(Vec<String>, PreparedPatch)> {
        let (mut versions, mut body) = (self.versions, self.body?);
        if self.kind == PatchKind::Json {
            let operations = body
                .as_array_mut()
                .ok_or_else(|| Error::invalid("a JSON patch is an array of operations"))?;
            operations
                .iter_mut()
                .try_for_each(keep_out_original_version)?;
            return Ok((
                versions,
                PreparedPatch {
                    kind: self.kind,
                    body,
                    resource_version: None,
                },
            ));
        }
        if self.kind == PatchKind::Apply {
            if !versions.is_empty() {
                return Err(Error::invalid(
                    "an apply is for the one version in its apiVersion",
                ));
            }
            versions.push(body::version_of(&body, object_ref)?);
        }
        let metadata = body::metadata(&mut body)?;
        body::check_identity(metadata, object_ref)?;
        body::drop_original_version(metadata.get_mut("annotations"));
        if self.kind == PatchKind::Apply {
            metadata.remove("managedFields");
            metadata.insert("name".into(), object_ref.name().into());
            metadata.extend(
                object_ref
                    .namespace()
                    .map(|namespace| ("namespace".into(), namespace.into())),
            );
        }
        let resource_version = metadata
            .get("resourceVersion")
            .and_then(Value::as_str)
            .filter(|given| !given.is_empty());
        let resource_version = resource_version.map(str::to_owned);
        Ok((
            versions,
            PreparedPatch {
                kind: self.kind,
                body,
                resource_version,
            },
        ))
    }
}

debug_summary!(Patch, |it| kind = it.kind, versions = it.versions);

fn keep_out_original_version(operation: &mut Value) -> Result<()> {
    if operation["op"] == "test" || operation["op"] == "remove" {
        return Ok(());
    }
    let annotations = match operation["path"].as_str().unwrap_or_default() {
        "" => "/value/metadata/annotations",
        "/metadata" => "/value/annotations",
        "/metadata/annotations" => "/value",
        "/metadata/annotations/kcp.io~1original-api-version" => {
            return Err(Error::invalid(format!(
                "{} is the server's to set",
                body::ORIGINAL_API_VERSION
            )));
        }
        _ => return Ok(()),
    };
    body::drop_original_version(operation.pointer_mut(annotations));
    Ok(())
}

pub(super) struct PreparedPatch {
    pub(super) kind: PatchKind,
    body: Value,
    /// A precondition that the caller put into the body.
    pub(super) resource_version: Option<String>,
}

impl PreparedPatch {
    pub(super) fn content_type(&self) -> &'static str {
        match self.kind {
            PatchKind::Merge => MERGE_PATCH,
            PatchKind::Strategic => "application/strategic-merge-patch+json",
            PatchKind::Json => "application/json-patch+json",
            PatchKind::Apply => "application/apply-patch+yaml",
        }
    }

    /// The body, made to fail unless the object has this UID and resourceVersion.
    pub(super) fn guarded(&self, uid: Option<&str>, resource_version: Option<&str>) -> Value {
        let guards = [("uid", uid), ("resourceVersion", resource_version)];
        let guards = guards
            .into_iter()
            .filter_map(|(field, value)| Some((field, value?)));
        match self.body.clone() {
            Value::Array(operations) => guards
                .map(|(field, value)| json!({"op": "test", "path": format!("/metadata/{field}"), "value": value}))
                .chain(operations)
                .collect(),
            mut body => {
                for (field, value) in guards {
                    body["metadata"][field] = value.into();
                }
                body
            }
        }
    }
}
