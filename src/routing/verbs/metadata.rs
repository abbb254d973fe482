use super::{
    body::ORIGINAL_API_VERSION,
    builder::{RequestBuilder, awaits, setters},
    call::{RoutedCall, Stop},
    outcome::{Outcome, Written},
    patch::MERGE_PATCH,
    perform::Operation,
};
use crate::{
    model::{Error, ErrorKind, Object, Result, syntax},
    wire::transport::Repeat,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Changes to an object's labels, annotations, finalizers and owners, in one request. It goes
/// to the version that the object is stored at, or else to the storage version, so that it prunes no field.
/// Await it for a [`Written`].
///
/// It touches only what it names. Finalizers and owners are lists that a patch replaces whole, so
/// those edits carry the observed resourceVersion, and are worked out again after a conflict.
#[must_use = "a request does nothing until it is awaited"]
pub struct EditMetadata {
    builder: RequestBuilder,
    changes: MetadataChanges,
}

/// In each collection, `None` or `false` removes.
#[derive(Default)]
struct MetadataChanges {
    labels: BTreeMap<String, Option<String>>,
    annotations: BTreeMap<String, Option<String>>,
    finalizers: Vec<(String, bool)>,
    owners: Vec<(String, Option<OwnerReference>)>,
}

impl EditMetadata {
    pub(crate) fn new(mut builder: RequestBuilder) -> Self {
        builder.options.prefers_storage_version = true;
        Self {
            builder,
            changes: MetadataChanges::default(),
        }
    }

    setters!(dry_run, if_unchanged, field_manager);

    /// Sets a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let (key, value) = (key.into(), value.into());
        if !syntax::is_label_key(&key) || !syntax::is_label_value(&value) {
            self.builder.refuse(Error::invalid(format!(
                "{key:?}={value:?} is not a valid label"
            )));
        }
        self.changes.labels.insert(key, Some(value));
        self
    }

    /// Removes a label, if it is there.
    pub fn remove_label(mut self, key: impl Into<String>) -> Self {
        self.changes.labels.insert(key.into(), None);
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        if key == ORIGINAL_API_VERSION {
            self.builder
                .refuse(Error::invalid(format!("{key} is the server's to set")));
        }
        self.changes.annotations.insert(key, Some(value.into()));
        self
    }

    /// Removes an annotation, if it is there.
    pub fn remove_annotation(mut self, key: impl Into<String>) -> Self {
        self.changes.annotations.insert(key.into(), None);
        self
    }

    /// Adds a finalizer, unless it is there.
    pub fn add_finalizer(mut self, name: impl Into<String>) -> Self {
        self.changes.finalizers.push((name.into(), true));
        self
    }

    /// Removes a finalizer, if it is there.
    pub fn remove_finalizer(mut self, name: impl Into<String>) -> Self {
        self.changes.finalizers.push((name.into(), false));
        self
    }

    /// Adds an owner reference, or replaces the one with the same UID.
    pub fn add_owner(mut self, owner: OwnerReference) -> Self {
        self.changes.owners.push((owner.uid.clone(), Some(owner)));
        self
    }

    /// Removes the reference to the owner with this UID, if it is there.
    pub fn remove_owner(mut self, uid: impl Into<String>) -> Self {
        self.changes.owners.push((uid.into(), None));
        self
    }
}

awaits!(EditMetadata.changes for 'static);

impl MetadataChanges {
    /// The `metadata` of a merge patch, and whether it would change `base`.
    fn patch(&self, base: &Object) -> (Value, bool) {
        let mut metadata = json!({"uid": base.uid()});
        let (mut labels, mut annotations) = (self.labels.iter(), self.annotations.iter());
        let mut differs = labels.any(|(key, value)| base.label(key) != value.as_deref())
            || annotations.any(|(key, value)| base.annotation(key) != value.as_deref());
        for (field, map) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            if !map.is_empty() {
                metadata[field] = json!(map);
            }
        }
        if !self.finalizers.is_empty() {
            let mut finalizers: Vec<&str> = base.finalizers().collect();
            for (name, wanted) in &self.finalizers {
                if !wanted {
                    finalizers.retain(|other| other != name);
                } else if !finalizers.contains(&name.as_str()) {
                    finalizers.push(name);
                }
            }
            differs |= !base.finalizers().eq(finalizers.iter().copied());
            metadata["finalizers"] = list_or_null(json!(finalizers));
        }
        if !self.owners.is_empty() {
            let before: Vec<OwnerReference> =
                base.owners().map(|owner| owner.to_reference()).collect();
            let mut owners = before.clone();
            for (uid, wanted) in &self.owners {
                match (wanted, owners.iter().position(|owner| owner.uid == *uid)) {
                    (Some(owner), Some(at)) => owners[at] = owner.clone(),
                    (Some(owner), None) => owners.push(owner.clone()),
                    (None, _) => owners.retain(|owner| owner.uid != *uid),
                }
            }
            differs |= owners != before;
            metadata["ownerReferences"] = list_or_null(json!(owners));
        }
        (metadata, differs)
    }
}

/// A custom resource would store an empty list as given, which counts as a change.
fn list_or_null(list: Value) -> Value {
    if list == json!([]) { Value::Null } else { list }
}

impl Operation for MetadataChanges {
    const VERB: &'static str = "edit the metadata of";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        let mut base = call.object_ref.guard()?;
        let if_unchanged = call.options.if_unchanged;
        let needs_resource_version =
            if_unchanged || !self.finalizers.is_empty() || !self.owners.is_empty();
        let repeat = if if_unchanged {
            Repeat::Guarded
        } else {
            Repeat::Safe
        };
        loop {
            // Sent even if it seems to change nothing, since the cache may be behind.
            let (mut metadata, differs) = self.patch(&base);
            if needs_resource_version {
                metadata["resourceVersion"] = base.resource_version().into();
            }
            let body = json!({"metadata": metadata});
            let request = call.write(http::Method::PATCH, MERGE_PATCH, &body, repeat)?;
            match call.send(request).await {
                Err(Stop::Refused { live, .. })
                    if if_unchanged && live.resource_version() != base.resource_version() =>
                {
                    return Ok(call.ended(Outcome::Changed));
                }
                Err(Stop::Refused { live, error }) if error.kind() == ErrorKind::Conflict => {
                    call.pause(error).await?;
                    base = live;
                }
                reply => return call.accepted(reply?, (!differs).then(|| base.resource_version())),
            }
        }
    }
}
