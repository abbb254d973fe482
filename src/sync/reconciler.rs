//! The life of one source and its copy.

use super::{
    absence::{is_out_of_view, look_up},
    format,
    informers::{SyncState, SyncedInformers},
    related::RelatedObject,
    status,
    timers::{LATER, SOON},
};
use crate::{ErrorKind, Gone, Key, Object, Presence, Result, controller::Action};

impl SyncState {
    pub(super) async fn reconcile(&self, synced: &SyncedInformers, key: &Key) -> Result<Action> {
        let source = synced.sources.store().get(key);
        let copy = self.target.cached(&synced.copies, key);
        if source.is_some() || copy.is_none() {
            self.departures.reset(key);
        }
        match (source, copy) {
            (None, None) => Ok(Action::await_change()),
            (None, Some(copy)) => self.orphan(synced, key, &copy).await,
            (Some(source), _) if source.is_deleting() => self.finalize(synced, &source).await,
            (Some(source), copy) => {
                // The old copy goes even if the new source cannot be synced.
                if let Some(copy) = copy.filter(|copy| format::is_of_namesake(copy, &source))
                    && self.is_current(&source).await?
                {
                    self.target.delete(&copy).await?;
                }
                self.sync(synced, &source).await
            }
        }
    }

    /// Whether the cache is right that `source` is the object of its name.
    async fn is_current(&self, source: &Object) -> Result<bool> {
        Ok(self.client.get(source).metadata().await?.found().is_some())
    }

    async fn sync(&self, synced: &SyncedInformers, seen: &Object) -> Result<Action> {
        let (target, config) = (&self.target, &synced.config);
        let copy = target.cached(&synced.copies, &seen.key());
        let Some(from) = self.bindings.provenance(seen, copy.as_ref())? else {
            return Ok(Action::requeue(SOON));
        };
        let source = config.read(&self.client, seen).await?;
        let Some(source) = source.filter(|source| !source.object().is_deleting()) else {
            // The store is behind, and its next event brings the key back.
            return Ok(Action::await_change());
        };
        let body = config.render(&source)?;
        let desired = target.plan(source.object(), &from, body).await?;
        let found = target.read(&desired).await?;
        // Only now, so that an object which cannot be copied is not held either.
        if !self.add_finalizer(source.object()).await? {
            return Ok(Action::await_change());
        }
        let Some(copy) = target.put(&desired, found).await? else {
            return Ok(Action::requeue(LATER));
        };
        status::report(&self.client, target, config, &source, &copy).await?;
        let has_namespace = seen.namespace().is_some() && copy.object.namespace().is_some();
        for field in &config.fields {
            field.check(&copy.json, has_namespace)?;
        }
        Ok(Action::await_change())
    }

    /// Puts the finalizer on, and tells whether the source is alive and has it.
    async fn add_finalizer(&self, source: &Object) -> Result<bool> {
        let format = &self.target.format;
        let finalizer = format.finalizer();
        if source.has_finalizer(&finalizer) {
            return Ok(true);
        }
        let edit = self.client.edit_metadata(source).add_finalizer(&finalizer);
        let written = edit.field_manager(format.manager()).await?;
        Ok((written.object())
            .is_some_and(|now| now.has_finalizer(&finalizer) && !now.is_deleting()))
    }

    /// Deletes the copy of a source that is being deleted, and then lets the source go.
    async fn finalize(&self, synced: &SyncedInformers, source: &Object) -> Result<Action> {
        let (target, key) = (&self.target, source.key());
        let finalizer = target.format.finalizer();
        let is_held = source.has_finalizer(&finalizer);
        let has_work = is_held || target.cached(&synced.copies, &key).is_some();
        if !has_work || !self.is_current(source).await? {
            return Ok(Action::await_change());
        }
        if !target.remove(&key).await? {
            self.report_while_deleting(synced, source).await?;
            return Ok(Action::requeue(LATER));
        }
        // The workspace may be out of reach once its last source has gone.
        for related in self.related.iter().filter(|related| related.travels_up) {
            for owned in related
                .upstream
                .store()
                .owned_by(key.cluster(), source.uid())
            {
                RelatedObject::new(self, related, owned.key()).up().await?;
            }
        }
        if is_held {
            let edit = self.client.edit_metadata(source);
            let edit = edit.field_manager(target.format.manager());
            edit.remove_finalizer(finalizer).await?;
        }
        Ok(Action::await_change())
    }

    /// The status is where a tenant learns why a deletion takes long.
    async fn report_while_deleting(&self, synced: &SyncedInformers, seen: &Object) -> Result<()> {
        let (target, config) = (&self.target, &synced.config);
        let Some(source) = config.read(&self.client, seen).await? else {
            return Ok(());
        };
        let Some(from) = self.bindings.provenance(seen, None)? else {
            return Ok(());
        };
        let desired = target.plan(seen, &from, config.render(&source)?).await?;
        match target.read(&desired).await? {
            Some(copy) if !format::is_of_namesake(&copy.object, seen) => {
                status::report(&self.client, target, config, &source, &copy).await
            }
            _ => Ok(()),
        }
    }

    /// Decides on a copy whose source is not in view, which by itself proves nothing.
    async fn orphan(&self, synced: &SyncedInformers, key: &Key, copy: &Object) -> Result<Action> {
        if copy.is_deleting() {
            return Ok(Action::await_change());
        }
        if synced.is_listing() {
            return Ok(Action::requeue(SOON));
        }
        let is_unwanted = match look_up(&self.client, &synced.sources, key).await {
            Presence::There(source) => {
                self.departures.reset(key);
                format::is_of_namesake(copy, &source)
            }
            Presence::Gone(Gone::Workspace) => {
                self.clusters.is_some() && self.departures.is_over(key)
            }
            Presence::Gone(_) => true,
            Presence::Unknown(why) if is_out_of_view(&why) && self.has_left(synced, key) => {
                self.departures.is_over(key)
            }
            Presence::Unknown(why) => {
                self.departures.reset(key);
                if why.kind() != ErrorKind::NotFound {
                    return Err(why);
                }
                false
            }
        };
        if is_unwanted {
            self.target.delete(copy).await?;
        }
        Ok(Action::requeue(self.departures.interval()))
    }

    /// Whether every endpoint's binding list is fresh, and none shows the key's cluster.
    fn has_left(&self, synced: &SyncedInformers, key: &Key) -> bool {
        let Some(clusters) = &self.clusters else {
            return false;
        };
        // Behind a shard, workspaces can do without bindings, so having none at all says nothing.
        let is_telling = || {
            let status = clusters.status();
            let mut endpoints = status.endpoints();
            endpoints.all(|(endpoint, _)| endpoint.is_virtual_workspace())
                || !clusters.list().is_empty()
        };
        clusters.is_unbound(key.cluster())
            && is_telling()
            && synced.sources.store().in_cluster(key.cluster()).is_empty()
    }
}
