//! Which sources get a copy, and what becomes of one whose source no longer matches.

use super::{
    informers::{SyncState, SyncedInformers},
    namespaces::NAMESPACES,
    placement::Search,
    problems::{SyncError, SyncResult, is_outage},
};
use crate::{ErrorKind, Lookup, Object};

impl SyncedInformers {
    /// What the caches say; `None` if that depends on a namespace that they lack.
    pub(super) fn selects(&self, source: &Object) -> Option<bool> {
        let filter = &self.config.filter;
        match self.namespaces.as_ref().zip(source.namespace()) {
            _ if !source.matches(&filter.labels) => Some(false),
            Some((namespaces, name)) => {
                let namespace = namespaces.store().find(source.cluster(), None, name)?;
                Some(namespace.matches(&filter.namespace_labels))
            }
            None => Some(true),
        }
    }
}

impl SyncState {
    pub(super) async fn is_selected(
        &self,
        synced: &SyncedInformers,
        source: &Object,
    ) -> SyncResult<bool> {
        match synced.selects(source) {
            Some(is_selected) => Ok(is_selected),
            None => self.is_namespace_selected(synced, source).await,
        }
    }

    /// By a live read.
    async fn is_namespace_selected(
        &self,
        synced: &SyncedInformers,
        source: &Object,
    ) -> SyncResult<bool> {
        let Some(name) = source.namespace().filter(|_| synced.namespaces.is_some()) else {
            return Ok(true);
        };
        let read = self.client.workspace_of(source).get(NAMESPACES, None, name);
        match read.metadata().await.map(Lookup::found) {
            Ok(Some(namespace)) => Ok(namespace.matches(&synced.config.filter.namespace_labels)),
            Err(error) if is_outage(&error) => Err(error.into()),
            _ => Err(SyncError::blocked(
                ErrorKind::Forbidden,
                "the filter cannot read the labels of its namespace; through an export, that takes an accepted claim on namespaces",
            )),
        }
    }

    /// For a source that does not match. Tells whether it is rid of its copy.
    pub(super) async fn drop_unselected(
        &self,
        synced: &SyncedInformers,
        source: &Object,
    ) -> SyncResult<bool> {
        let (key, filter) = (source.key(), &synced.config.filter);
        let known = match self.target.cached(&key) {
            Some(_) => Search::KnownPlaces,
            None => Search::Everywhere,
        };
        let Some(copy) = self.target.find(&key, known).await?.map(|it| it.object) else {
            return Ok(true);
        };
        if copy.is_deleting() {
            return Ok(false);
        }
        let keeps = !filter.removes_unselected || self.retains();
        if keeps {
            self.release_brake(&key, &copy).await?;
        }
        if keeps || !self.is_copy_of(&copy, source) {
            return Err(SyncError::blocked(
                ErrorKind::Conflict,
                "the copy stays as it is, since its source does not match the filter",
            ));
        }
        let Some(live) = self.client.get(source).metadata().await?.found() else {
            return Ok(false);
        };
        if live.matches(&filter.labels) && self.is_namespace_selected(synced, &live).await? {
            return Ok(false);
        }
        // A mistyped filter looks just the same, so this counts as unasked.
        let why = "its source does not match the filter";
        self.delete(&key, &copy, false, why).await
    }
}
