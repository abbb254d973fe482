//! The one write that brings an object to the storage version.

use super::{
    api::{ApiReader, WorkspaceApi},
    convert,
    definition::Definition,
    managed_fields::{ManagedAt, relabel},
    stored::{ANNOTATION, ObjectState},
    text::join,
};
use crate::{BoxError, Error, ErrorKind, Full, Lookup, Object, Outcome, Patch, Result, Written};
use kube::core::Version;
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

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
    pub(super) reader: &'a ApiReader,
    pub(super) api: &'a WorkspaceApi,
    pub(super) definition: &'a Definition,
    pub(super) options: &'a RewriteOptions,
    /// Once tenants are seen to have outdated the list, a read comes before each write.
    pub(super) is_contended: AtomicBool,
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
        let (mut object, mut stored) = (state.object().clone(), state.stored.as_deref());
        for attempt in 0..ATTEMPTS {
            // The write that came between may have been made under a newer definition, whose
            // fields ours would prune.
            if attempt > 0 {
                self.is_contended.store(true, Relaxed);
                self.reader.expect_unchanged(self.api).await?;
            }
            let mut entries = None;
            if relabels || self.is_contended.load(Relaxed) {
                // A 404 is believed only after this read.
                let Some(live) = self.read(&object, &self.definition.storage).await? else {
                    return Ok(Rewritten::Gone);
                };
                if live.object().resource_version() != object.resource_version() {
                    if attempt == 0 {
                        continue;
                    }
                    (object, stored) = (live.object().clone(), None);
                }
                entries = relabel(&live, |version| relabels && self.is_outdated(version));
            }
            let mut patch = match self.plan(&object, stored).await? {
                Plan::Send(patch) => patch,
                Plan::Reread => continue,
                Plan::Refuse(error) => return Ok(Rewritten::Refused(error)),
            };
            if let Some(entries) = entries {
                patch["metadata"]["managedFields"] = entries.into();
            }
            if object.annotation(ANNOTATION).is_some() {
                patch["metadata"]["annotations"] = json!({ANNOTATION: null});
            }
            let written = self.send(&object, patch).await?;
            let rewritten = match written.outcome() {
                Outcome::Updated => Rewritten::Changed,
                Outcome::Unchanged => Rewritten::Unchanged,
                _ => continue,
            };
            return self.expect_tidy(&written, relabels).map(|()| rewritten);
        }
        Err(Error::new(
            ErrorKind::Conflict,
            "it kept changing, or its writes got 404 although it exists",
        ))
    }

    /// An admission webhook can undo a part of a write that it accepts.
    fn expect_tidy(&self, written: &Written, relabels: bool) -> Result<()> {
        let managed: ManagedAt = written.parse()?;
        let kept = if relabels && managed.versions().any(|it| self.is_outdated(it)) {
            "managedFields of an old version"
        } else if (written.object()).is_some_and(|it| it.annotation(ANNOTATION).is_some()) {
            ANNOTATION
        } else {
            return Ok(());
        };
        let why = format!("the server accepted the write, and kept {kept}");
        Err(Error::new(ErrorKind::Conflict, why))
    }

    async fn send(&self, object: &Object, patch: Value) -> Result<Written> {
        let (client, definition) = (&self.reader.client, self.definition);
        let (storage, dry_run) = (&definition.storage, self.options.dry_run);
        if !(self.options.via_status && patch == json!({}) && definition.has_status(storage)) {
            return convert::write(client, definition, object, patch, dry_run).await;
        }
        let request = client.patch(object, Patch::merge(storage, patch));
        let request = request.status().if_unchanged();
        if dry_run { request.dry_run() } else { request }.await
    }

    /// `None` is proof that it is gone.
    async fn read(&self, object: &Object, version: &str) -> Result<Option<Full<Value>>> {
        match self.reader.client.get(object).versions([version]).await? {
            Lookup::Found(live) => Ok(Some(live)),
            lookup if lookup.is_gone() => Ok(None),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                "it is not visible, and may still exist",
            )),
        }
    }

    /// What the write has to say about the object's content.
    async fn plan(&self, object: &Object, stored: Option<&str>) -> Result<Plan> {
        let (definition, options) = (self.definition, self.options);
        let storage = definition.storage.as_str();
        let conversion = (options.conversion.as_ref()).filter(|_| !definition.has_webhook);
        let must_convert = conversion.is_some() && stored.is_some();
        let may_prune = options.allows_loss && conversion.is_none();
        // A record can be trimmed by hand, so it does not name all that may be stored.
        let on_record = self.api.on_record.iter().map(String::as_str);
        let candidates = match stored {
            Some(stored) => BTreeSet::from([stored]),
            None => on_record.chain(definition.served()).collect(),
        };
        for old in candidates.into_iter().filter(|old| *old != storage) {
            if !must_convert && (may_prune || definition.pruned_by_storage(old, None).is_empty()) {
                continue;
            }
            if !definition.serves(old) {
                return Ok(Plan::refuse(format!(
                    "it may be stored at {old}, which has to be served to tell what a write would lose"
                )));
            }
            let is_same =
                |it: &Full<Value>| it.object().resource_version() == object.resource_version();
            let Some(body) = self.read(object, old).await?.filter(is_same) else {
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
            return Ok(match conversion(Value::clone(&body), storage) {
                Ok(new) if new.is_object() => Plan::Send(convert::content_patch(&body, &new)),
                Ok(_) => Plan::refuse("the conversion gave no JSON object".to_owned()),
                Err(error) => Plan::Refuse(Error::callback(error).context("convert it")),
            });
        }
        Ok(Plan::Send(json!({})))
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
