//! The shard's etcd, across all workspaces.

use std::io;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::history::{self, History};
use super::resource::CRD_DIRECTORY;
use super::view::View;
use crate::support::etcd::Gateway;

pub struct Storage {
    pub etcd: Gateway,
    pub history: watch::Sender<History>,
    /// Sorted.
    clusters: Vec<String>,
}

/// Objects, and the key to go on from if there are more.
pub type Page = (Vec<Value>, Option<String>);

impl Storage {
    pub async fn open(url: &str, clusters: Vec<String>, stop: &CancellationToken) -> Arc<Self> {
        let etcd = Gateway::new(url);
        let now = etcd.revision().await.expect("etcd's revision");
        let storage = Arc::new(Self {
            etcd,
            history: watch::Sender::new(History::starting_at(now)),
            clusters,
        });
        let shared = storage.clone();
        let follow = async move { history::follow(&shared.etcd, &shared.history).await };
        tokio::spawn(stop.clone().run_until_cancelled_owned(follow));
        storage
    }

    /// The CRD of this name in the first workspace that has one, at `revision`.
    pub async fn any_crd(&self, name: &str, revision: u64) -> io::Result<Option<Value>> {
        for cluster in &self.clusters {
            let key = format!("/{cluster}/{CRD_DIRECTORY}/{name}");
            if let Some(entry) = self.etcd.range(&key, "", revision, 1).await?.first() {
                return Ok(Some(serde_json::from_slice(&entry.value)?));
            }
        }
        Ok(None)
    }

    /// Up to `limit` objects (0: all) in key order, starting at the key `from`.
    pub async fn page(
        &self,
        view: &View,
        revision: u64,
        from: &str,
        limit: usize,
    ) -> io::Result<Page> {
        let (mut items, batch) = (Vec::new(), limit.max(500).saturating_add(1));
        for cluster in &self.clusters {
            let directory = format!("/{cluster}/{}", view.resource.directory);
            // `0` is the character after `/`.
            let end = format!("{directory}0");
            let mut start = format!("{directory}/").max(from.to_owned());
            while start < end {
                let entries = self.etcd.range(&start, &end, revision, batch).await?;
                for entry in &entries {
                    if limit > 0 && items.len() == limit {
                        return Ok((items, Some(entry.key.clone())));
                    }
                    items.extend(view.show(entry));
                }
                match entries.last() {
                    Some(last) if entries.len() == batch => start = format!("{}\0", last.key),
                    _ => break,
                }
            }
        }
        Ok((items, None))
    }
}
