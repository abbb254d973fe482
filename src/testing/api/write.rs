//! Create, update, patch and apply.

use std::sync::Arc;

use serde_json::{Value, json};

use super::body::{self, FieldValidation};
use super::collection::Collection;
use super::conversion::convert;
use super::ownership::{self, Writer};
use super::patch::PatchKind;
use super::{admission, delete, validation, view};
use crate::testing::error::{Cause, Error, Result, qualified};
use crate::testing::json::{Json, new_uid, now, random_text};
use crate::testing::state::builtin::{ADMISSION, CRDS, RBAC};
use crate::testing::state::store::Stored;
use crate::testing::state::world::World;

const STALE: &str =
    "the object has been modified; please apply your changes to the latest version and try again";

#[derive(Clone, Default)]
pub(crate) struct WriteOptions {
    /// Without one, a new object gets no `managedFields`, which keeps large fixtures cheap.
    pub(crate) manager: Option<String>,
    pub(crate) validation: FieldValidation,
    pub(crate) dry_run: bool,
    pub(crate) force: bool,
    /// The write goes to the status subresource.
    pub(crate) status: bool,
}

/// One write to one object.
pub(crate) struct Write<'a> {
    world: &'a mut World,
    collection: &'a Collection,
    options: WriteOptions,
    /// Set by an apply, which does its own bookkeeping of field owners.
    applying: bool,
    pub(crate) created: bool,
    pub(crate) warnings: Vec<String>,
}

impl<'a> Write<'a> {
    pub(crate) fn new(world: &'a mut World, collection: &'a Collection) -> Self {
        Self {
            world,
            collection,
            options: WriteOptions::default(),
            applying: false,
            created: false,
            warnings: Vec::new(),
        }
    }

    pub(crate) fn with(self, options: WriteOptions) -> Self {
        Self { options, ..self }
    }

    pub(crate) fn status(mut self) -> Self {
        self.options.status = true;
        self
    }

    pub(crate) fn create(&mut self, mut object: Value) -> Result<Arc<Stored>> {
        self.decode(&mut object)
            .map_err(|why| body::undecodable(self.collection, &why))?;
        self.insert(object)
    }

    pub(crate) fn update(&mut self, name: &str, mut object: Value) -> Result<Arc<Stored>> {
        self.decode(&mut object)
            .map_err(|why| body::undecodable(self.collection, &why))?;
        body::check_address(self.collection, name, &mut object)?;
        let (old, uid) = (
            self.collection.find_visible(self.world, name)?,
            object.meta("uid"),
        );
        let (group, plural) = self.collection.resource().parts();
        let creates = !self.options.status
            && (matches!(group, RBAC | "coordination.k8s.io") || (group, plural) == ("", "events"));
        if old.is_none() && !creates {
            return Err(self.collection.not_found(name));
        }
        let actual = old.as_ref().map_or("", |old| old.value.meta("uid"));
        if !uid.is_empty() && uid != actual {
            let why = format!(
                "Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}"
            );
            return Err(self.collection.conflict(name, &why));
        }
        let Some(old) = old else {
            object.unset(&["metadata", "resourceVersion"]);
            return self.insert(object);
        };
        let unconditional = matches!(group, "" | RBAC | "events.k8s.io" | "certificates.k8s.io");
        if !unconditional && object.meta("resourceVersion").is_empty() {
            let cause = Cause::invalid(
                "metadata.resourceVersion",
                "0: must be specified for an update",
            );
            return Err(Error::invalid(group, plural, name, &[cause]));
        }
        self.replace(&old, object)
    }

    /// An update that takes a missing resourceVersion for the present one.
    pub(crate) fn overwrite(&mut self, name: &str, mut object: Value) -> Result<Arc<Stored>> {
        let old = self.collection.get(self.world, name)?;
        if object.meta("resourceVersion").is_empty() {
            object.set(
                &["metadata", "resourceVersion"],
                old.value.meta("resourceVersion"),
            );
        }
        self.update(name, object)
    }

    pub(crate) fn patch(
        &mut self,
        name: &str,
        kind: PatchKind,
        patch: Value,
    ) -> Result<Arc<Stored>> {
        let old = self.collection.get(self.world, name)?;
        let mut object = view::full(self.collection, &old);
        kind.run(&mut object, patch)?;
        let quoted =
            (self.options.validation == FieldValidation::Strict).then(|| object.to_string());
        body::check_type(self.collection, &object).map_err(|why| {
            self.collection
                .invalid(name, &[Cause::invalid("apiVersion", &why)])
        })?;
        if let Err(why) = self.decode(&mut object) {
            // The real server quotes the whole patched object here, Secret data included.
            let why = format!("{:?}: {why}", quoted.unwrap_or_default());
            return Err(Error::invalid("", "", "", &[Cause::invalid("patch", &why)]));
        }
        body::check_address(self.collection, name, &mut object)?;
        self.replace(&old, object)
    }

    pub(crate) fn apply(&mut self, name: &str, mut intent: Value) -> Result<Arc<Stored>> {
        let Some(manager) = self.options.manager.clone() else {
            return Err(Error::invalid(
                "meta.k8s.io",
                "PatchOptions",
                "",
                &[Cause::required("fieldManager")],
            ));
        };
        if intent["apiVersion"].is_null() || intent["kind"].is_null() {
            return Err(Error::new(
                400,
                "an applied object needs its apiVersion and kind",
            ));
        }
        body::check_type(self.collection, &intent).map_err(|why| Error::new(400, why))?;
        if !intent["metadata"]["managedFields"].is_null() {
            return Err(Error::new(400, "metadata.managedFields must be nil"));
        }
        // An apply never drops a field, whatever its fieldValidation.
        self.options.validation = FieldValidation::Strict;
        if let Err(why) = self.decode(&mut intent.clone()) {
            let message = format!(
                "failed to create typed patch object: {why}: field not declared in schema or of another type"
            );
            return Err(Error::new(500, message).with_reason(""));
        }
        if self.options.status {
            let metadata = ["name", "resourceVersion", "uid"]
                .map(|field| (field, intent["metadata"][field].clone()));
            let metadata: Value = metadata
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .collect();
            intent = json!({"metadata": metadata, "status": intent["status"]});
        } else if self.collection.has_status() {
            intent.unset(&["status"]);
        }
        let old = self.collection.find_visible(self.world, name)?;
        let live = match &old {
            Some(old) => view::full(self.collection, old),
            None if self.options.status => return Err(self.collection.not_found(name)),
            None => json!({}),
        };
        let writer = Writer {
            name: &manager,
            api_version: &self.collection.api_version(),
            status: self.options.status,
        };
        let strict = self.world.settings.strict;
        if strict
            && let Some(version) = ownership::dropped_version(&live, &self.collection.definition)
        {
            let message = format!("request to convert CR to an invalid group/version: {version}");
            return Err(Error::new(500, message).with_reason(""));
        }
        let mut object = ownership::apply(&live, &intent, &writer, self.options.force, strict)?;
        // A virtual workspace applies by itself, and sends the result on as a create or an update.
        self.applying = !(strict && self.collection.forwarded.is_some());
        object.set(&["apiVersion"], self.collection.api_version());
        object.set(&["kind"], self.collection.definition.kind.as_str());
        self.decode(&mut object)
            .map_err(|why| body::undecodable(self.collection, &why))?;
        body::check_address(self.collection, name, &mut object)?;
        match (old, object.meta("uid")) {
            (Some(old), _) => self.replace(&old, object),
            (None, "") => {
                object.unset(&["metadata", "resourceVersion"]);
                self.insert(object)
            }
            (None, uid) => {
                let why = format!(
                    "uid mismatch: the provided object specified UID {uid}, and no existing object was found"
                );
                Err(self.collection.conflict(name, &why))
            }
        }
    }

    fn decode(&mut self, object: &mut Value) -> Result<(), String> {
        self.warnings = body::decode(self.collection, object, self.options.validation)?;
        Ok(())
    }

    fn insert(&mut self, mut object: Value) -> Result<Arc<Stored>> {
        let collection = self.collection;
        let name = match (object.meta("name"), object.meta("generateName")) {
            ("", prefix) if !prefix.is_empty() => format!(
                "{prefix:.58}{}",
                random_text(b"bcdfghjklmnpqrstvwxz2456789", 5)
            ),
            (name, _) => name.into(),
        };
        object.set(&["metadata", "name"], name.as_str());
        body::check_address(self.collection, &name, &mut object)?;
        admission::check_destination(self.world, collection, &name)?;
        if collection.has_status() {
            object.unset(&["status"]);
        }
        for field in [
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
            "selfLink",
        ] {
            object.unset(&["metadata", field]);
        }
        object.set(&["metadata", "uid"], new_uid());
        object.set(&["metadata", "creationTimestamp"], now());
        object.set_or_omit(
            &["metadata", "generation"],
            self.counts_generations().then_some(1),
        );
        if self.options.manager.is_some() {
            if self.world.settings.strict {
                admission::fill_in(collection, None, &mut object);
            }
            self.record_owner(&Value::Null, &mut object);
        }
        admission::check_new(self.world, collection, &object)?;
        admission::admit(self.world, collection, None, &mut object, false)?;
        validation::validate(collection, None, &object, self.world.settings.strict)?;
        if !object.meta("resourceVersion").is_empty() {
            return Err(Error::new(
                500,
                "resourceVersion should not be set on objects to be created",
            )
            .with_reason(""));
        }
        if let Some(existing) = collection.find(self.world, &name) {
            let (group, plural) = collection.resource().parts();
            let prefix = if existing.value.is_deleting() {
                "object is being deleted: "
            } else {
                ""
            };
            let message = format!(
                "{prefix}{} {name:?} already exists",
                qualified(plural, group)
            );
            return Err(Error::new(409, message)
                .with_reason("AlreadyExists")
                .about(group, plural, &name));
        }
        self.created = true;
        Ok(self.commit(None, object))
    }

    fn replace(&mut self, stored: &Arc<Stored>, mut new: Value) -> Result<Arc<Stored>> {
        let collection = self.collection;
        if self.options.status && !collection.has_status() {
            return Err(Error::new(
                404,
                format!("{} has no status subresource", collection.resource().plural),
            ));
        }
        let old = view::full(collection, stored);
        if ![old.meta("resourceVersion"), ""].contains(&new.meta("resourceVersion")) {
            return Err(collection.conflict(&stored.key.name, STALE));
        }
        // A virtual workspace sends a patch on as a PUT, whose UID is a precondition.
        if collection.forwarded.is_some() && ![old.meta("uid"), ""].contains(&new.meta("uid")) {
            return Err(collection.conflict(
                &stored.key.name,
                "Precondition failed: the UID in the object has changed",
            ));
        }
        if self.options.status {
            // All else in the body is ignored: a custom resource's status patch with a wrong UID goes through.
            let mut sent = std::mem::replace(&mut new, old.clone());
            new.set_or_omit(
                &["metadata", "managedFields"],
                sent.unset(&["metadata", "managedFields"]),
            );
            if collection.definition.is_builtin() {
                new.set_or_omit(&["metadata", "uid"], sent.unset(&["metadata", "uid"]));
            }
            copy_status(&sent, &mut new);
        } else if collection.has_status() {
            copy_status(&old, &mut new);
        }
        for field in [
            "resourceVersion",
            "creationTimestamp",
            "generation",
            "deletionGracePeriodSeconds",
        ] {
            new.set_or_omit(&["metadata", field], old["metadata"][field].clone());
        }
        for field in ["uid", "managedFields", "deletionTimestamp"] {
            if new["metadata"][field].is_null() || field == "deletionTimestamp" && old.is_deleting()
            {
                new.set_or_omit(&["metadata", field], old["metadata"][field].clone());
            }
        }
        if self.world.settings.strict
            && ownership::dropped_version(&new, &collection.definition).is_some()
        {
            new.unset(&["metadata", "managedFields"]);
        }
        if !new["metadata"]["managedFields"].is_null() {
            self.record_owner(&old, &mut new);
        }
        admission::admit(
            self.world,
            collection,
            Some(&old),
            &mut new,
            self.options.status,
        )?;
        if self.counts_generations() && !self.content(&old).eq(self.content(&new)) {
            new.set(
                &["metadata", "generation"],
                old["metadata"]["generation"].as_i64().unwrap_or(0) + 1,
            );
        }
        validation::validate(collection, Some(&old), &new, self.world.settings.strict)?;
        Ok(self.commit(Some(stored), new))
    }

    fn counts_generations(&self) -> bool {
        !self.collection.definition.is_builtin()
            || self.collection.is(CRDS)
            || self.collection.resource().group == ADMISSION
    }

    /// The fields whose change makes a new generation, in the order of their names.
    fn content<'v>(&self, object: &'v Value) -> impl Iterator<Item = (&'v String, &'v Value)> {
        let has_status = self.collection.has_status();
        let mut fields: Vec<_> = object.as_object().into_iter().flatten().collect();
        fields.sort_by_key(|(field, _)| *field);
        fields
            .into_iter()
            .filter(move |(field, _)| *field != "metadata" && !(has_status && *field == "status"))
    }

    fn record_owner(&self, old: &Value, new: &mut Value) {
        if !self.applying {
            let name = self.options.manager.as_deref().unwrap_or("kcp");
            let writer = Writer {
                name,
                api_version: &self.collection.api_version(),
                status: self.options.status,
            };
            ownership::record_update(old, new, &writer);
        }
    }

    fn commit(&mut self, old: Option<&Arc<Stored>>, new: Value) -> Arc<Stored> {
        let Collection {
            definition, shard, ..
        } = self.collection;
        let new = Stored {
            key: self.collection.key(new.meta("name")),
            value: convert(new, definition, &definition.storage),
            corrupt: old.is_some_and(|old| old.corrupt),
            fresh: old.is_none() && self.world.settings.strict,
        };
        let store = &mut self.world.shards[*shard].store;
        if self.options.dry_run || old.is_some_and(|old| old.value == new.value && !old.fresh) {
            Arc::new(new)
        } else if new.value.is_deleting() && !delete::is_held(self.collection, &new.value) {
            store.remove(&definition.resource, &new.key);
            Arc::new(new)
        } else {
            store.put(&definition.resource, new)
        }
    }
}

fn copy_status(from: &Value, to: &mut Value) {
    match from.get("status").filter(|status| !status.is_null()) {
        Some(status) => to.set(&["status"], status.clone()),
        None => drop(to.unset(&["status"])),
    }
}
