//! Whether the URL that a copy came through has said that its workspace has left. The other URLs
//! cannot speak for it.

use super::{
    format::{Provenance, export_name},
    problems::{SyncError, SyncResult},
};
use crate::{Client, ClusterName, Clusters, ErrorKind, Result, Source};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};

pub(super) struct SourceEndpoints {
    client: Client,
    pub(super) clusters: Clusters,
    /// The URLs that the source has listed since the start.
    known: Mutex<HashSet<String>>,
    /// The bindings behind URLs that it lists no more.
    unlisted: Mutex<HashMap<String, Clusters>>,
}

impl SourceEndpoints {
    pub(super) fn start(client: &Client) -> Result<Self> {
        Ok(Self {
            client: client.clone(),
            clusters: client.clusters()?,
            known: Mutex::default(),
            unlisted: Mutex::default(),
        })
    }

    pub(super) fn remember(&self, url: &str) {
        self.known.lock().insert(url.to_owned());
    }

    /// Fails unless the source still has the URL.
    pub(super) fn expect_listed(&self, from: &Provenance) -> SyncResult<()> {
        let (status, url) = (self.clusters.status(), &from.endpoint);
        if status
            .endpoints()
            .any(|(endpoint, _)| endpoint.url() == url)
        {
            self.remember(url);
            self.unlisted.lock().remove(url);
            return Ok(());
        }
        Err(SyncError::degraded(format!(
            "the copy stays: it came through {url:?}, which the source does not list now"
        )))
    }

    /// For a cluster that no listed URL shows. Fails unless its own URL is among them, or answers
    /// and does not show it either.
    pub(super) fn expect_left(&self, cluster: &ClusterName, from: &Provenance) -> SyncResult<()> {
        self.expect_listed(from).or_else(|missing| {
            let has_left = self.behind(from).is_some_and(|it| it.is_unbound(cluster));
            if has_left { Ok(()) } else { Err(missing) }
        })
    }

    /// The URL is read from the target, so kcp's credentials go there only if kcp has named it
    /// too, or if it is on the client's own server.
    fn behind(&self, from: &Provenance) -> Option<Clusters> {
        let (url, export) = (&from.endpoint, from.export.as_ref()?);
        let is_own = self.client.own_workspace().is_ok_and(|own| {
            *url == format!("{}/services/apiexport/{export}", own.endpoint().url())
        });
        if !is_own && !self.known.lock().contains(url) {
            return None;
        }
        let mut unlisted = self.unlisted.lock();
        if !unlisted.contains_key(url) {
            let through = self.client.with_source(Source::virtual_workspace(url));
            unlisted.insert(url.clone(), through.ok()?.clusters().ok()?);
        }
        unlisted.get(url).cloned()
    }

    /// Whether every endpoint's binding list is fresh, and none shows the cluster.
    pub(super) fn is_unbound(&self, cluster: &ClusterName) -> bool {
        // Behind a shard, workspaces can do without bindings, so having none at all says nothing.
        let is_telling = || {
            let status = self.clusters.status();
            let mut endpoints = status.endpoints();
            endpoints.all(|(endpoint, _)| endpoint.is_virtual_workspace())
                || !self.clusters.list().is_empty()
        };
        self.clusters.is_unbound(cluster) && is_telling()
    }

    /// Fails for a copy that came through another export than this syncer's.
    pub(super) fn expect_own_export(&self, from: &Provenance) -> SyncResult<()> {
        let status = self.clusters.status();
        let exports = status
            .endpoints()
            .filter_map(|(endpoint, _)| endpoint.export());
        let exports = Vec::from_iter(exports.map(|it| Some(export_name(it))));
        if exports.is_empty() || exports.contains(&from.export) {
            Ok(())
        } else {
            Err(foreign(from))
        }
    }
}

pub(super) fn foreign(from: &Provenance) -> SyncError {
    let way = from.export.as_ref().map_or("no export".into(), |export| {
        format!("the export {}", export.escape_debug())
    });
    let why = format!(
        "the copy came from {way}, and is left alone; each syncer on a target needs an id of its own"
    );
    SyncError::blocked(ErrorKind::AlreadyExists, why)
}
