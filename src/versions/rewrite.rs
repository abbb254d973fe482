//! The one write that brings an object to the storage version.

use super::{
    api::WorkspaceApi,
    convert,
    definition::{Definition, join},
    scan::{ANNOTATION, ObjectState, version_of},
};
use crate::{
    BoxError, Client, Error, ErrorKind, Full, Lookup, Object, Outcome, Patch, Result, Written,
};
use kube::core::Version;
use serde_json::{Value, json};

/// Tries on an object that its tenant keeps changing, before it waits for the next pass.
const ATTEMPTS: usize = 8;

pub(super) type Conversion = dyn Fn(Value, &str) -> Result<Value, BoxError> + Send + Sync;

#[derive(Default)]
pub(super) struct RewriteOptions {
    pub(super) dry_run: bool,
    pub(super) allows_loss: bool,
    pub(super) via_status: bool,
    pub(super) conversion: Option<Box<Conversion>>,
}

pub(super) enum Rewritten {
    Changed,
    Unchanged,
    Gone,
    /// Trying again will not help.
    Refused(Error),
}

pub(super) struct Rewriter<'a> {
    pub(super) client: &'a Client,
    pub(super) api: &'a WorkspaceApi,
    pub(super) definition: &'a Definition,
    pub(super) options: &'a RewriteOptions,
}

impl Rewriter<'_> {
    /// Whether a `managedFields` entry at `version` is one that a retirement would break.
    pub(super) fn is_outdated(&self, version: &str) -> bool {
        let storage = &self.definition.storage;
        version != storage
            && (Version::parse(version).generation() < Version::parse(storage).generation()
                || self.api.on_record.iter().any(|it| it == version)
                || !self.definition.serves(version))
    }

    pub(super) async fn rewrite(&self, state: &ObjectState, relabels: bool) -> Result<Rewritten> {
        let (mut object, mut stored) = (state.object.clone(), state.stored.clone());
        for _ in 0..ATTEMPTS {
            let plan = self.plan(&object, stored.as_deref(), relabels).await?;
            let outcome = match plan {
                Plan::Refuse(error) => return Ok(Rewritten::Refused(error)),
                Plan::Reread => Outcome::Changed,
                Plan::Send(patch) => self.send(&object, patch).await?.outcome(),
            };
            match outcome {
                Outcome::Updated => return Ok(Rewritten::Changed),
                Outcome::Unchanged => return Ok(Rewritten::Unchanged),
                _ => {}
            }
            // A 404 is believed only after a read.
            let Some(live) = self.read(&object, &self.definition.storage).await? else {
                return Ok(Rewritten::Gone);
            };
            if live.object().resource_version() != object.resource_version() {
                stored = None;
            }
            object = live.object().clone();
        }
        Err(Error::new(
            ErrorKind::Conflict,
            "it kept changing, or its writes got 404 although it exists",
        ))
    }

    async fn send(&self, object: &Object, patch: Value) -> Result<Written> {
        let (definition, dry_run) = (self.definition, self.options.dry_run);
        let storage = &definition.storage;
        if !(self.options.via_status && patch == json!({}) && definition.has_status(storage)) {
            return convert::write(self.client, definition, object, patch, dry_run).await;
        }
        let request = self.client.patch(object, Patch::merge(storage, patch));
        let request = request.status().if_unchanged();
        if dry_run { request.dry_run() } else { request }.await
    }

    /// `None` is proof that it is gone.
    async fn read(&self, object: &Object, version: &str) -> Result<Option<Full<Value>>> {
        match self.client.get(object).versions([version]).await? {
            Lookup::Found(live) => Ok(Some(live)),
            lookup if lookup.is_gone() => Ok(None),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "it is not visible, and may still exist",
            )),
        }
    }

    /// `None` if it is no longer as `object` shows it.
    async fn read_unchanged(&self, object: &Object, version: &str) -> Result<Option<Full<Value>>> {
        let live = self.read(object, version).await?;
        Ok(live.filter(|live| live.object().resource_version() == object.resource_version()))
    }

    async fn plan(&self, object: &Object, stored: Option<&str>, relabels: bool) -> Result<Plan> {
        let Self {
            definition,
            options,
            ..
        } = self;
        let storage = definition.storage.as_str();
        let on_record = self.api.on_record.iter().map(String::as_str);
        let candidates = stored.map_or_else(|| on_record.collect(), |stored| vec![stored]);
        let mut patch = json!({});
        for old in candidates.into_iter().filter(|old| *old != storage) {
            let at_risk = definition.pruned_by_storage(old, None);
            let conversion = options
                .conversion
                .as_ref()
                .filter(|_| !definition.has_webhook);
            let must_convert = conversion.is_some() && stored.is_some();
            if !must_convert
                && (at_risk.is_empty() || (options.allows_loss && conversion.is_none()))
            {
                continue;
            }
            if !definition.serves(old) {
                let why = format!(
                    "it may be stored at {old}, which has to be served to tell what a write would lose"
                );
                return Ok(Plan::refuse(why));
            }
            let Some(body) = self.read_unchanged(object, old).await? else {
                return Ok(Plan::Reread);
            };
            // Where the stored version is unknown, only such a field shows that it is the old one.
            let lost = definition.pruned_by_storage(old, Some(&body));
            if lost.is_empty() && !must_convert {
                continue;
            }
            let Some(conversion) = conversion else {
                return Ok(Plan::refuse(format!(
                    "a write would prune {}, which {storage} lacks; convert the object, or allow the loss",
                    join(lost)
                )));
            };
            match conversion(Value::clone(&body), storage) {
                Ok(converted) if converted.is_object() => {
                    patch = convert::content_patch(&body, &converted)
                }
                Ok(_) => {
                    return Ok(Plan::refuse(
                        "the conversion gave no JSON object".to_owned(),
                    ));
                }
                Err(error) => {
                    return Ok(Plan::Refuse(Error::callback(error).context("convert it")));
                }
            }
            break;
        }
        if relabels {
            let Some(mut body) = self
                .read_unchanged(object, storage)
                .await?
                .map(|it| Value::clone(&it))
            else {
                return Ok(Plan::Reread);
            };
            let entries = body["metadata"]["managedFields"].take();
            if let Some(entries) = self.relabel(entries, &body["apiVersion"]) {
                patch["metadata"]["managedFields"] = entries.into();
            }
        }
        if object.annotation(ANNOTATION).is_some() {
            patch["metadata"]["annotations"] = json!({ANNOTATION: null});
        }
        Ok(Plan::Send(patch))
    }

    /// The entries at the storage version; `None` if there is nothing to change.
    fn relabel(&self, entries: Value, api_version: &Value) -> Option<Vec<Value>> {
        let Value::Array(entries) = entries else {
            return None;
        };
        let (mut relabelled, mut has_changed) = (Vec::<Value>::new(), false);
        for mut entry in entries {
            if entry["apiVersion"]
                .as_str()
                .is_some_and(|it| self.is_outdated(version_of(it)))
            {
                entry["apiVersion"] = api_version.clone();
                has_changed = true;
            }
            // Of two entries with one identity, the server would keep only the last.
            let identity = ["manager", "operation", "apiVersion", "subresource"];
            let is_twin = |other: &&mut Value| identity.iter().all(|key| other[key] == entry[key]);
            match relabelled
                .iter_mut()
                .find(is_twin)
                .and_then(|twin| twin.get_mut("fieldsV1"))
            {
                Some(fields) => union(fields, &entry["fieldsV1"]),
                None => relabelled.push(entry),
            }
        }
        has_changed.then_some(relabelled)
    }
}

enum Plan {
    Send(Value),
    Reread,
    Refuse(Error),
}

impl Plan {
    fn refuse(why: String) -> Self {
        Self::Refuse(Error::new(ErrorKind::Rejected, why))
    }
}

fn union(fields: &mut Value, more: &Value) {
    if let (Some(fields), Some(more)) = (fields.as_object_mut(), more.as_object()) {
        for (key, more) in more {
            union(fields.entry(key).or_insert_with(|| json!({})), more);
        }
    }
}
