//! What becomes of a copy whose source is gone, or is another object by now.

use super::{
    absence::{SourceState, other_identity, unmarked},
    endpoints::foreign,
    format::{self, ALLOWED, CopyName, DELETION, HELD, Provenance},
    informers::SyncState,
    placement::Search,
    problems::{SyncError, SyncResult},
    resource::DeletionPolicy,
    target::{DesiredCopy, LiveCopy, describe},
};
use crate::{ErrorKind, Informer, Key, Object, Outcome};

/// A source that is not in view.
pub(super) struct MissingSource<'a> {
    pub(super) informer: &'a Informer,
    pub(super) key: &'a Key,
    pub(super) is_related: bool,
    /// Whether it has no finalizer and was there a moment ago, so that this is the tenant's doing.
    pub(super) was_seen: bool,
}

impl SyncState {
    pub(super) fn retains(&self) -> bool {
        self.options.policy == DeletionPolicy::Retain
    }

    /// Whether `copy` has to make way for a new copy of `source`. Fails if it must not be touched.
    pub(super) fn must_replace(
        &self,
        copy: &Object,
        source: &Object,
        from: &Provenance,
    ) -> SyncResult<bool> {
        let is_namesake = format::is_of_namesake(copy, source);
        let Some(made) = Provenance::of(copy) else {
            let replaces = is_namesake && !self.retains();
            return if replaces && from.identity.is_some() {
                Err(unmarked())
            } else {
                Ok(replaces)
            };
        };
        let is_same_identity = made.identity == from.identity;
        // The very same object may come another way, unless two exports claim it.
        let has_moved = !is_namesake
            && (made.export.is_none()
                || from.export.is_none()
                || (is_same_identity && made.identity.is_some()));
        if made.export != from.export && !has_moved {
            return Err(foreign(&made));
        }
        let replaces = is_namesake && !self.retains();
        if replaces && !is_same_identity {
            Err(other_identity())
        } else {
            Ok(replaces)
        }
    }

    /// Makes `found` the copy of `source`. `None` means that an earlier copy has yet to go, or
    /// that somebody else wrote in between.
    pub(super) async fn write_copy(
        &self,
        source: &Object,
        from: &Provenance,
        desired: &DesiredCopy,
        mut found: Option<LiveCopy>,
    ) -> SyncResult<Option<LiveCopy>> {
        if let Some(copy) = found.as_ref().map(|copy| copy.object.clone()) {
            if self.must_replace(&copy, source, from)? {
                if !self.replace(&source.key(), &copy).await? {
                    return Ok(None);
                }
                found = None;
            } else if copy.is_deleting() || self.release_brake(&source.key(), &copy).await? {
                return Ok(None);
            }
        }

        self.target.put(desired, found).await
    }

    /// Deletes the copy of an earlier source of this name, and tells whether it is gone.
    pub(super) async fn replace(&self, key: &Key, copy: &Object) -> SyncResult<bool> {
        let was_seen = self.seen.lock().contains(key);
        self.delete(
            key,
            copy,
            was_seen,
            "its source was made again, with another UID",
        )
        .await
    }

    /// Decides on a copy whose source is not in view, which by itself proves nothing.
    pub(super) async fn judge_orphan(&self, source: &MissingSource<'_>) -> SyncResult<()> {
        let key = source.key;
        // The cache may still hold a copy that went with its source a moment ago.
        let copy = self.target.find(key, Search::KnownPlaces).await?;
        let copy = copy.map(|copy| copy.object);
        let Some(copy) = copy.filter(|copy| !copy.is_deleting()) else {
            return Ok(());
        };
        let from = Provenance::of(&copy);
        if let Some(from) = &from {
            self.endpoints.expect_own_export(from)?;
        }
        let state = self.look_for(source.informer, key, from.as_ref()).await;
        if !matches!(state, Ok(SourceState::Departed)) {
            self.departures.reset(key);
        }
        let stays = |kind, why: &str| Err(SyncError::blocked(kind, why));
        let removes_revoked = self.options.remove_revoked;
        let (is_asked, why) = match state? {
            SourceState::There(found) => {
                let now = self.bindings.provenance(&found, Some(&copy))?;
                if !now.map_or(Ok(false), |now| self.must_replace(&copy, &found, &now))? {
                    return Ok(());
                }
                (
                    source.was_seen,
                    "its source was made again, with another UID",
                )
            }
            SourceState::ClaimRejected if !removes_revoked => {
                return stays(
                    ErrorKind::Forbidden,
                    "the copy stays, though the tenant does not accept the claim on its source",
                );
            }
            SourceState::Unclaimed if source.is_related && !removes_revoked => {
                return stays(
                    ErrorKind::NotFound,
                    "the copy stays, though the tenant has deleted its source or taken it out of the claim",
                );
            }
            SourceState::ClaimRejected if source.is_related => (true, "its claim is rejected"),
            SourceState::Unclaimed if source.is_related => {
                (source.was_seen, "its source has left the claim")
            }
            _ if self.retains() => {
                return stays(
                    ErrorKind::NotFound,
                    "the copy is retained without its source",
                );
            }
            SourceState::Gone => (source.was_seen, "its source is gone"),
            SourceState::ClaimRejected | SourceState::Unclaimed if from.is_none() => {
                return Err(unmarked());
            }
            SourceState::ClaimRejected => (true, "its claim is rejected"),
            SourceState::Unclaimed => (source.was_seen, "its source has left the claim"),
            SourceState::Departed if self.options.keep_departed || source.is_related => {
                return Ok(());
            }
            SourceState::Departed if self.departures.is_over(key) => {
                (false, "its workspace has left")
            }
            SourceState::Departed => {
                let period = self.departures.period();
                return stays(
                    ErrorKind::NotFound,
                    &format!(
                        "its workspace has left, so the copy goes after a grace period of {period:?}"
                    ),
                );
            }
        };
        self.delete(key, &copy, is_asked, why).await.map(drop)
    }

    /// Tells whether the copy is gone.
    pub(super) async fn delete(
        &self,
        key: &Key,
        copy: &Object,
        is_asked: bool,
        why: &str,
    ) -> SyncResult<bool> {
        if copy.is_deleting() {
            return Ok(false);
        }
        if !is_asked {
            self.pass_brake(key, copy, why).await?;
        }
        let outcome = self.target.delete(key, copy, true, why).await?;
        if !is_asked
            && !self.target.dry_run.is_on()
            && matches!(outcome, Outcome::Deleted | Outcome::Deleting)
        {
            tracing::warn!(source = %key, copy = %copy.key(), why, "a deletion that no tenant asked for");
        }
        Ok(matches!(outcome, Outcome::Deleted | Outcome::Gone))
    }

    fn skips_label(&self, key: &Key, copy: &Object, why: &str) -> bool {
        let copy = describe(key, &CopyName::of(copy));
        self.target.dry_run.skips("update", copy, why)
    }

    /// For a copy that is to stay. Tells whether it has written to it.
    pub(super) async fn release_brake(&self, key: &Key, copy: &Object) -> SyncResult<bool> {
        if copy.label(DELETION).is_none()
            || self.skips_label(key, copy, "take the brake's label off")
        {
            return Ok(false);
        }
        let edit = self
            .target
            .client
            .edit_metadata(copy)
            .remove_label(DELETION);
        edit.field_manager(self.target.format.status_manager())
            .await?;
        Ok(true)
    }

    /// The label keeps the brake engaged through restarts, and for all replicas.
    async fn pass_brake(&self, key: &Key, copy: &Object, why: &str) -> SyncResult<()> {
        let label = copy.label(DELETION);
        if self.budget.brake.is_off() || label == Some(ALLOWED) {
            return Ok(());
        }
        if label != Some(HELD) {
            let copies = self.synced.iter().map(|it| it.copies.store().len());
            let is_engaged = || self.held.iter().any(|index| !index.get(HELD).is_empty());
            if self.budget.spend(copy.uid(), copies.sum(), is_engaged) {
                return Ok(());
            }
            if !self.skips_label(key, copy, "put the brake's label on") {
                let edit = self.target.client.edit_metadata(copy).label(DELETION, HELD);
                edit.if_unchanged()
                    .field_manager(self.target.format.status_manager())
                    .await?;
            }
        }
        Err(SyncError::degraded(format!(
            "the brake holds the deletion of the copy, though {why}; label the copy {DELETION}={ALLOWED} to allow it"
        )))
    }
}
