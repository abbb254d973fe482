//! The life of one source and its copy.

use super::{
    bindings::live_binding,
    deletion::MissingSource,
    format::{self, Provenance},
    informers::{SyncState, SyncedInformers},
    placement::Search,
    problems::{SyncError, SyncResult},
    related::RelatedObject,
    resource::{SyncConfig, version_of},
    status,
    target::{DesiredCopy, LiveCopy},
    throttle::Write,
    timers::{LATER, SOON},
};
use crate::{ErrorKind, Full, Key, Lookup, Object, Outcome, Result, controller::Action};
use serde_json::Value;

impl SyncState {
    pub(super) async fn reconcile(
        &self,
        synced: &SyncedInformers,
        key: &Key,
    ) -> SyncResult<Action> {
        let source = synced.sources.store().get(key);
        let copy = self.target.cached(key);
        let Some(source) = source else {
            self.stranded.lock().remove(key);
            return self.orphan(synced, key, copy).await;
        };
        let result = self.follow(synced, &source, copy.clone()).await;
        if matches!(result, Ok(None)) && self.is_stranded(&source).await {
            self.stranded.lock().insert(key.clone());
            return self.orphan(synced, key, copy).await;
        }
        self.stranded.lock().remove(key);
        self.departures.reset(key);
        // Where the store is behind, its next event brings the key back.
        let action = result?.unwrap_or_else(Action::await_change);
        self.expect_one_copy(key).map(|()| action)
    }

    fn expect_one_copy(&self, source: &Key) -> SyncResult<()> {
        let mut copies = self.target.all_cached(source);
        copies.retain(|copy| !copy.is_deleting());
        let [first, second, ..] = &copies[..] else {
            return Ok(());
        };
        let (first, second) = (first.key(), second.key());
        Err(SyncError::degraded(format!(
            "it has two copies, made under different templates, and only {first} is updated; delete that or {second}"
        )))
    }

    /// Where `source` comes from, or `None` while either side is still being listed.
    pub(super) async fn provenance(
        &self,
        source: &Object,
        copy: Option<&Object>,
    ) -> Result<Option<Provenance>> {
        if !self.target.is_listed(&source.key()).await? {
            return Ok(None);
        }
        let mut from = self.bindings.provenance(source, copy)?;
        if let Some(from) = from.as_mut().filter(|from| from.path.is_none()) {
            from.path = self.paths.of(&self.client, source).await?;
        }
        Ok(from)
    }

    /// kcp deletes a workspace's CRDs without their objects, which a shard's wildcard goes on listing.
    async fn is_stranded(&self, source: &Object) -> bool {
        !source.endpoint().is_virtual_workspace()
            && self.client.workspace_of(source).presence().await.is_gone()
    }

    /// `None` if a live read does not find `source` as the store has it.
    async fn follow(
        &self,
        synced: &SyncedInformers,
        source: &Object,
        copy: Option<Object>,
    ) -> SyncResult<Option<Action>> {
        if source.is_deleting() {
            return self.finalize(synced, source).await;
        }
        let is_known = copy.is_some() || source.has_finalizer(&self.target.format.finalizer());
        if !is_known && synced.selects(source) == Some(false) {
            return Ok(Some(Action::await_change()));
        }
        // Before the source is read, so that it cannot be older than the identity on its copy.
        let Some(from) = self.provenance(source, copy.as_ref()).await? else {
            return Ok(Some(Action::requeue(SOON)));
        };
        let result = self.sync(synced, source, &from, copy).await;
        // A claimed object can leave the view at any time, and then nobody could release it.
        if is_claimed(source, &from) {
            self.remove_finalizer(source).await?;
        }
        result
    }

    async fn orphan(
        &self,
        synced: &SyncedInformers,
        key: &Key,
        copy: Option<Object>,
    ) -> SyncResult<Action> {
        if copy.is_none() {
            self.departures.reset(key);
        }
        let was_seen = self.seen.lock().remove(key);
        let Some(copy) = copy.filter(|copy| !copy.is_deleting()) else {
            return Ok(Action::await_change());
        };
        if synced.is_listing(Provenance::of(&copy).as_ref().map(|it| &*it.endpoint)) {
            return Ok(Action::requeue(SOON));
        }
        let source = MissingSource {
            informer: &synced.sources,
            key,
            is_related: false,
            was_seen,
        };
        let (judged, interval) = (self.judge_orphan(&source).await, self.departures.interval());
        judged.map_err(|error| error.recheck_after(interval))?;
        Ok(Action::requeue(interval))
    }

    /// Whether the cache is right that `source` is the object of its name.
    async fn is_current(&self, source: &Object) -> Result<bool> {
        Ok(self.client.get(source).metadata().await?.found().is_some())
    }

    async fn sync(
        &self,
        synced: &SyncedInformers,
        seen: &Object,
        from: &Provenance,
        cached: Option<Object>,
    ) -> SyncResult<Option<Action>> {
        let config = &synced.config;
        // The old copy goes even if the new source cannot be synced.
        if let Some(copy) = &cached
            && self.must_replace(copy, seen, from)?
            && self.is_current(seen).await?
        {
            self.replace(&seen.key(), copy).await?;
        }
        if !self.is_selected(synced, seen).await? {
            if !self.drop_unselected(synced, seen).await? {
                return Ok(Some(Action::requeue(LATER)));
            }
            self.remove_finalizer(seen).await?;
            return Ok(Some(Action::await_change()));
        }
        let source = config.read(&self.client, seen).await?;
        let is_wanted = |it: &Object| !it.is_deleting() && it.matches(&config.filter.labels);
        let Some(mut source) = source.filter(|source| is_wanted(source.object())) else {
            return Ok(None);
        };
        let copy = match self.sync_down(config, &mut source, from).await {
            Ok(Some(copy)) => copy,
            Ok(None) => return Ok(Some(Action::requeue(LATER))),
            Err(error) => {
                if cached.is_some() && self.report_status(config, &source).await.is_err() {
                    tracing::debug!("the status cannot travel either");
                }
                return Err(error);
            }
        };
        status::report(&self.client, &self.target, config, &source, &copy).await?;
        let has_namespace = seen.namespace().is_some() && copy.object.namespace().is_some();
        for field in &config.fields {
            field.check(&copy.json, has_namespace)?;
            if field.names(&copy.json).next().is_some()
                && copy.object.namespace() != Some(&self.target.namespaces.name_for(&seen.key()))
            {
                let why = "related objects cannot reach the copy, which an earlier template put into another namespace";
                return Err(SyncError::blocked(ErrorKind::Conflict, why));
            }
        }
        Ok(Some(Action::await_change()))
    }

    /// `None` if there is nothing to report from yet.
    async fn sync_down(
        &self,
        config: &SyncConfig,
        source: &mut Full<Value>,
        from: &Provenance,
    ) -> SyncResult<Option<LiveCopy>> {
        let (desired, found) = self.prepare(config, source, from).await?;
        let source = source.object();
        let is_claimed = is_claimed(source, from);
        // Only now, so that an object which cannot be copied is not held either.
        if !is_claimed && !self.add_finalizer(source).await? {
            return Ok(None);
        }
        let written = self.write_copy(source, from, &desired, found).await;
        if let Err(SyncError::Failed(refusal)) = &written
            && let Err(error) = self.announce_refusal(source, refusal).await
        {
            tracing::warn!(%error, "the tenant cannot be told of a refusal");
        }
        if is_claimed && written.is_ok() {
            self.seen.lock().insert(source.key());
        }
        written
    }

    /// If the target lacks the version that the copy would have, `source` is read again at one
    /// that both sides serve.
    async fn prepare(
        &self,
        config: &SyncConfig,
        source: &mut Full<Value>,
        from: &Provenance,
    ) -> Result<(DesiredCopy, Option<LiveCopy>)> {
        let mut body = config.render(source)?;
        // If the target cannot say, its `prepare` fails too.
        let served = self
            .target
            .cluster
            .versions(&config.resource)
            .await
            .unwrap_or_default();
        if !config.is_pinned()
            && !served.is_empty()
            && !served.iter().any(|it| it == version_of(&body))
        {
            match self
                .client
                .get(source)
                .versions(served)
                .await
                .map(Lookup::found)
            {
                Ok(Some(again)) => (body, *source) = (config.render(&again)?, again),
                Err(error) if error.kind() != ErrorKind::VersionNotServed => return Err(error),
                _ => {}
            }
        }
        // The finalizer comes before the copy, so without it there is none to search for.
        let source = source.object();
        let search = if source.has_finalizer(&self.target.format.finalizer()) {
            Search::Everywhere
        } else {
            Search::KnownPlaces
        };
        self.target.prepare(source, from, body, search).await
    }

    /// Sends the status up although the content cannot go down.
    async fn report_status(&self, config: &SyncConfig, source: &Full<Value>) -> SyncResult<()> {
        match self.target.find_as_written(&source.object().key()).await? {
            Some(copy) if self.is_copy_of(&copy.object, source.object()) => {
                status::report(&self.client, &self.target, config, source, &copy).await
            }
            _ => Ok(()),
        }
    }

    /// Whether this syncer made `copy` for this very object.
    pub(super) fn is_copy_of(&self, copy: &Object, source: &Object) -> bool {
        let is_foreign = |from: Provenance| {
            from.export.is_some() && self.endpoints.expect_own_export(&from).is_err()
        };
        !format::is_of_namesake(copy, source) && !Provenance::of(copy).is_some_and(is_foreign)
    }

    /// Puts the finalizer on, and tells whether the source is alive and has it.
    async fn add_finalizer(&self, source: &Object) -> SyncResult<bool> {
        let (format, throttle) = (&self.target.format, &self.target.throttle);
        let finalizer = format.finalizer();
        if source.has_finalizer(&finalizer)
            || (self.target.dry_run).skips("update", source.key(), "add the finalizer")
        {
            return Ok(true);
        }
        let edit = self.client.edit_metadata(source).add_finalizer(&finalizer);
        let edit = edit.field_manager(format.manager());
        let written = throttle
            .run(&source.key(), Write::Finalizer, source.uid(), edit)
            .await?;
        Ok((written.object())
            .is_some_and(|now| now.has_finalizer(&finalizer) && !now.is_deleting()))
    }

    async fn remove_finalizer(&self, source: &Object) -> SyncResult<()> {
        let (format, throttle) = (&self.target.format, &self.target.throttle);
        if source.has_finalizer(&format.finalizer())
            && !(self.target.dry_run).skips("update", source.key(), "remove the finalizer")
        {
            let edit = self
                .client
                .edit_metadata(source)
                .remove_finalizer(format.finalizer());
            let (edit, digest) = (
                edit.field_manager(format.manager()),
                format!("without {}", source.uid()),
            );
            throttle
                .run(&source.key(), Write::Finalizer, &digest, edit)
                .await?;
        }
        Ok(())
    }

    /// Deletes the copy of a source that is being deleted, and then lets the source go.
    async fn finalize(
        &self,
        synced: &SyncedInformers,
        source: &Object,
    ) -> SyncResult<Option<Action>> {
        let (target, key) = (&self.target, source.key());
        let has_work =
            source.has_finalizer(&target.format.finalizer()) || target.cached(&key).is_some();
        if !has_work {
            return Ok(Some(Action::await_change()));
        }
        if !self.is_current(source).await? {
            return Ok(None);
        }
        let copy = target.find(&key, Search::Everywhere).await?;
        let (copy, why) = (copy.map(|copy| copy.object), "its source is being deleted");
        if let Some(copy) = copy.filter(|copy| self.is_copy_of(copy, source))
            && !(self.retains() && self.is_unbinding(source).await?)
            && !matches!(
                target.delete(&key, &copy, false, why).await?,
                Outcome::Deleted | Outcome::Gone
            )
        {
            // The status is where a tenant learns why a deletion takes long.
            if let Some(source) = synced.config.read(&self.client, source).await? {
                self.report_status(&synced.config, &source).await?;
            }
            return Ok(Some(Action::requeue(LATER)));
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
        self.remove_finalizer(source).await?;
        Ok(Some(Action::await_change()))
    }

    /// kcp deletes a binding's objects before the binding.
    async fn is_unbinding(&self, source: &Object) -> Result<bool> {
        match live_binding(&self.client.workspace_of(source), source.resource()).await {
            Err(error)
                if error.kind() == ErrorKind::NotServed && source.endpoint().export().is_none() =>
            {
                Ok(false)
            }
            read => Ok(read?.is_some_and(|binding| binding.object().is_deleting())),
        }
    }
}

/// Whether `source` is in view only through a permission claim.
fn is_claimed(source: &Object, from: &Provenance) -> bool {
    source.endpoint().export().is_some() && from.identity.is_none()
}
