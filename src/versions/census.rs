//! How many objects are stored at which version.

use super::{
    api::WorkspaceApi,
    scan::{Scan, WORKSPACES_AT_ONCE},
};
use crate::{ClusterName, Error};
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, BTreeSet};

/// The versions of one resource in every workspace that has it; see
/// [`Versions::census`](super::Versions::census).
#[derive(Clone, Debug)]
pub struct Census {
    pub(super) workspaces: Vec<WorkspaceCensus>,
    pub(super) gaps: Vec<Error>,
    pub(super) beyond_source: Option<String>,
}

/// One workspace's part of a [`Census`].
#[derive(Clone, Debug)]
pub struct WorkspaceCensus {
    pub(super) api: WorkspaceApi,
    pub(super) stored: BTreeMap<String, usize>,
    pub(super) unknown: Option<usize>,
    /// Of the unknown ones, those whose annotation somebody has stored.
    pub(super) persisted: usize,
    pub(super) sees_storage: bool,
    /// For each version, the objects whose `managedFields` refer to it.
    pub(super) managed_at: BTreeMap<String, usize>,
    pub(super) problems: Vec<Error>,
}

impl Census {
    pub(super) async fn take(scan: &Scan) -> Self {
        let counts = Vec::from_iter(scan.apis.iter().map(|api| WorkspaceCensus::take(scan, api)));
        Self {
            workspaces: stream::iter(counts)
                .buffered(WORKSPACES_AT_ONCE)
                .collect()
                .await,
            gaps: scan.gaps.clone(),
            beyond_source: scan.beyond_source.clone(),
        }
    }

    /// The workspaces, ordered by cluster.
    pub fn workspaces(&self) -> &[WorkspaceCensus] {
        &self.workspaces
    }

    /// Why whole workspaces may be missing, such as a shard that was not reached.
    pub fn gaps(&self) -> &[Error] {
        &self.gaps
    }

    /// Why an export may have consumers that the source does not cover, as when it is one of two
    /// shards.
    pub fn beyond_source(&self) -> Option<&str> {
        self.beyond_source.as_deref()
    }

    /// For each version, how many objects are known to be stored at it.
    pub fn stored(&self) -> BTreeMap<&str, usize> {
        let mut total = BTreeMap::new();
        for (version, count) in self.workspaces.iter().flat_map(|it| &it.stored) {
            *total.entry(version.as_str()).or_default() += count;
        }
        total
    }
}

impl WorkspaceCensus {
    async fn take(scan: &Scan, api: &WorkspaceApi) -> Self {
        let covers = scan.stored.covers(api);
        let mut census = Self {
            api: api.clone(),
            stored: BTreeMap::new(),
            unknown: None,
            persisted: 0,
            sees_storage: matches!(covers, Ok(true)),
            managed_at: BTreeMap::new(),
            problems: Vec::from_iter(api.definition().err()),
        };
        census
            .problems
            .extend(scan.exports.expect_up_to_date(api).err());
        census.problems.extend(covers.err());
        match scan.objects(api).await {
            Ok(objects) => {
                for object in &objects {
                    census.persisted += usize::from(object.has_persisted_annotation());
                    for version in BTreeSet::from_iter(object.listed.versions()) {
                        *census.managed_at.entry(version.to_owned()).or_default() += 1;
                    }
                }
                census.count(objects.into_iter().map(|it| it.stored));
            }
            // One object at a dropped version breaks the list, and the shard still names it. Whether
            // an annotation was persisted cannot be checked then, so only bad news is believed.
            Err(error) => {
                census.problems.push(error);
                let is_outdated = |version: &String| api.storage().is_some_and(|it| it != version);
                if let Some(claimed) = scan.stored.claimed(api.cluster()) {
                    census.count(claimed.into_iter().map(|it| it.filter(is_outdated)));
                }
            }
        }
        census
    }

    fn count(&mut self, versions: impl Iterator<Item = Option<String>>) {
        let unknown = self.unknown.insert(0);
        for version in versions {
            match version {
                Some(version) => *self.stored.entry(version).or_default() += 1,
                None => *unknown += 1,
            }
        }
    }

    /// The logical cluster.
    pub fn cluster(&self) -> &ClusterName {
        self.api.cluster()
    }

    /// The workspace's path, where its binding tells it.
    pub fn path(&self) -> Option<&str> {
        self.api.bound.as_ref()?;
        self.api.object.annotation("kcp.io/path")
    }

    /// The identity of the export that it is bound to; `None` for a plain CRD.
    pub fn identity(&self) -> Option<&str> {
        self.api.identity()
    }

    /// The versions that it serves; none if its schema could not be read.
    pub fn served(&self) -> impl Iterator<Item = &str> {
        self.api.definition.iter().flat_map(|it| it.served())
    }

    /// The version that every write stores, unless that could not be read.
    pub fn storage(&self) -> Option<&str> {
        self.api.storage()
    }

    /// The CRD's `storedVersions` or the binding's `storageVersions`. That is history: it names
    /// every former storage version, whether or not any object is still stored at it.
    pub fn on_record(&self) -> &[String] {
        &self.api.on_record
    }

    /// For each version, how many objects are known to be stored at it.
    pub fn stored(&self) -> &BTreeMap<String, usize> {
        &self.stored
    }

    /// How many objects are stored at a version that cannot be told: all of them without a shard's
    /// admin, and otherwise those with a persisted `kcp.io/original-api-version`. `None` if they
    /// could not even be counted.
    pub fn unknown(&self) -> Option<usize> {
        self.unknown
    }

    /// Whether its shard tells this user the stored versions. If not, only the
    /// [record](Self::on_record) speaks of them.
    pub fn sees_storage(&self) -> bool {
        self.sees_storage
    }

    /// What could not be read, and whether its binding lags behind the export.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }
}
