//! To and from `k8s-openapi`'s `ObjectMeta`.

use super::{
    compact::Object,
    draft::{Draft, OwnerDraft, Packer, Span},
    shape::Shape,
};
use crate::model::{Error, ObjectSource, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use std::{collections::BTreeMap, sync::Arc};

impl Object {
    pub(crate) fn from_meta(source: ObjectSource, meta: &ObjectMeta) -> Result<Self> {
        let mut copied = Vec::new();
        let mut copy = |text: &str| Span::copy(&mut copied, |out| out.extend(text.as_bytes()));
        let [labels, annotations] = [&meta.labels, &meta.annotations].map(|map| {
            let entries = map.iter().flatten();
            entries
                .map(|(key, value)| (copy(key), copy(value)))
                .collect()
        });
        let owners = meta
            .owner_references
            .iter()
            .flatten()
            .map(|owner| OwnerDraft {
                api_version: copy(&owner.api_version),
                kind: copy(&owner.kind),
                name: copy(&owner.name),
                uid: copy(&owner.uid),
                controller: owner.controller,
                block_owner_deletion: owner.block_owner_deletion,
            });
        let owners = owners.collect();
        let finalizers = meta.finalizers.iter().flatten().map(|f| copy(f)).collect();
        let mut optional = |text: &Option<String>| copy(text.as_deref().unwrap_or_default());
        let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second());
        let draft = Draft {
            namespace: optional(&meta.namespace),
            name: optional(&meta.name),
            uid: optional(&meta.uid),
            resource_version: optional(&meta.resource_version),
            generate_name: optional(&meta.generate_name),
            self_link: optional(&meta.self_link),
            generation: meta.generation.unwrap_or_default(),
            created: seconds(&meta.creation_timestamp),
            deleted: seconds(&meta.deletion_timestamp),
            grace_period: meta.deletion_grace_period_seconds,
            labels,
            annotations,
            finalizers,
            owners,
            copied,
            ..Draft::default()
        };
        Packer::default()
            .pack(&draft, &[], Arc::new(source), |text| {
                Shape::new(text).map(Arc::new)
            })
            .map_err(|why| Error::invalid(format!("cannot use the object: {why}")))
    }

    /// The metadata as `k8s-openapi`'s type. Whatever is empty is `None`, as is `managed_fields`.
    pub fn to_meta(&self) -> ObjectMeta {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        ObjectMeta {
            namespace: self.namespace().and_then(text),
            name: text(self.name()),
            generate_name: self.generate_name().and_then(text),
            self_link: self.self_link().and_then(text),
            uid: text(self.uid()),
            resource_version: text(self.resource_version()),
            generation: self.generation(),
            creation_timestamp: self.creation_timestamp().map(Time),
            deletion_timestamp: self.deletion_timestamp().map(Time),
            deletion_grace_period_seconds: self.deletion_grace_period_seconds(),
            labels: map(self.labels()),
            annotations: map(self.annotations()),
            finalizers: list(self.finalizers().map(String::from)),
            owner_references: list(self.owners().map(|owner| owner.to_reference())),
            managed_fields: None,
        }
    }
}

fn map<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> Option<BTreeMap<String, String>> {
    let map: BTreeMap<_, _> = entries.map(|(k, v)| (k.into(), v.into())).collect();
    (!map.is_empty()).then_some(map)
}

fn list<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}
