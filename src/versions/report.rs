//! What a migration tells of itself.

use crate::{Error, Object};

/// What became of one object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MigrationResult {
    /// It was rewritten, and is verified. In a dry run: a write would be sent, and accepted.
    ///
    /// Without a shard's admin, this includes some that were current already, since kcp stores the
    /// first write after a create even if it changes nothing.
    Migrated,
    /// It was at the storage version already.
    Current,
    /// It is not known to be at the storage version, for this reason.
    Failed(Error),
}

/// What happens while a [`Migration`](super::Migration) runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum MigrationEvent {
    /// This many more objects were found.
    Found(usize),
    /// One of them has had its first turn. It may need another to be verified.
    Visited,
    /// A pass got no further, for this reason among others. It will try again after a pause.
    Waiting(Error),
    /// The last word on an object, which was to be stored at this version. One that has been
    /// deleted meanwhile gets none; if its schema changes meanwhile, it gets another.
    Finished(Object, String, MigrationResult),
}

/// How a [`Migration`](super::Migration) ended.
#[derive(Clone, Debug, Default)]
#[must_use = "a migration that returns may still have left objects unverified"]
pub struct MigrationReport {
    pub(super) migrated: usize,
    pub(super) current: usize,
    pub(super) failed: usize,
    pub(super) trimmed: usize,
    pub(super) problems: Vec<Error>,
}

impl MigrationReport {
    /// Whether every object is verified to be at its storage version, and every record that was to
    /// be trimmed is. In a dry run: whether nothing was found to stand in the way.
    pub fn is_verified(&self) -> bool {
        self.failed == 0 && self.problems.is_empty()
    }

    /// The objects that were rewritten.
    pub fn migrated(&self) -> usize {
        self.migrated
    }

    /// The objects that needed no change.
    pub fn current(&self) -> usize {
        self.current
    }

    /// The objects that are not verified. The [events](MigrationEvent::Finished) name each.
    pub fn failed(&self) -> usize {
        self.failed
    }

    /// The workspaces whose record was trimmed.
    pub fn trimmed(&self) -> usize {
        self.trimmed
    }

    /// The shards and workspaces that were not finished, and the records that were not trimmed.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }
}
