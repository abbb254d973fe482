//! The paths of workspaces, which objects know only by the names of their logical clusters.

use super::Access;
use crate::process::{IS_EXAMPLE, printable};
use anyhow::Result;
use futures_util::StreamExt;
use kcp_kube::{ClusterName, Error, Informer, State, Status};
use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt::Display,
    str::FromStr,
    time::Duration,
};
use tokio::time::{sleep, timeout};

const ANNOTATION: &str = "kcp.io/path";
/// For this long, a failure that may pass is tried again instead of reported.
const PATIENCE: Duration = Duration::from_secs(3);
/// How far the news of a workspace may lag behind that of its objects.
const LAG: Duration = Duration::from_secs(2);

/// A live view of the source's paths.
#[derive(Clone)]
pub(crate) struct Paths(Informer);

impl Paths {
    /// The examples show no paths, so they need them only to choose `workspaces`.
    pub(crate) fn start_for(access: &Access, workspaces: &Workspaces) -> Result<Option<Self>> {
        let is_needed = !IS_EXAMPLE || !workspaces.are_all();
        is_needed.then(|| Self::start(access)).transpose()
    }

    pub(crate) fn start(access: &Access) -> Result<Self> {
        // An export's virtual workspace shows no LogicalClusters.
        let resource = if access.is_virtual() {
            "apibindings.apis.kcp.io"
        } else {
            "logicalclusters.core.kcp.io"
        };
        let informer = access.client.informer(resource);
        Ok(Self(informer.drop_annotations(["kubectl.*"]).start()?))
    }

    /// Waits until each endpoint has been tried. Returns why paths may be missing.
    pub(crate) async fn settled(&self) -> Option<Error> {
        let status = self.0.settled().await;
        if status.state().error().is_some_and(Error::is_retryable) {
            let _ = timeout(PATIENCE, self.0.synced_all()).await;
        }
        self.0.status().state().error().cloned()
    }

    pub(crate) fn get(&self, cluster: &ClusterName) -> Option<String> {
        let objects = self.0.store().in_cluster(cluster);
        let annotated = objects.iter().find_map(|it| it.annotation(ANNOTATION));
        // kcp's own clusters are named by paths, and so is one that was opened by its path.
        let is_own_path = cluster.is_path() || cluster.is_system() || cluster.as_str() == "root";
        let path = annotated.or(is_own_path.then(|| cluster.as_str()));
        path.map(str::to_owned)
    }

    /// As [`get`](Self::get), for a workspace that may have just appeared.
    pub(crate) async fn get_soon(&self, cluster: &ClusterName) -> Option<String> {
        let mut statuses = self.0.statuses();
        let is_listing = |it: &Status| matches!(it.state(), State::Syncing) && !it.has_synced();
        while self.get(cluster).is_none() && statuses.next().await.is_some_and(|it| is_listing(&it))
        {
        }
        let found = async {
            loop {
                if let Some(path) = self.get(cluster) {
                    return Some(path);
                }
                if cluster.is_implicit() || !self.0.status().has_synced() {
                    return None;
                }
                sleep(LAG / 100).await;
            }
        };
        timeout(LAG, found).await.ok().flatten()
    }

    /// The paths of `clusters` as they are now.
    pub(crate) fn snapshot<'a>(
        &self,
        clusters: impl Iterator<Item = &'a ClusterName>,
    ) -> HashMap<ClusterName, String> {
        let entry = |cluster: &ClusterName| Some((cluster.clone(), self.get(cluster)?));
        HashSet::<_>::from_iter(clusters)
            .into_iter()
            .filter_map(entry)
            .collect()
    }

    /// `line`, and after it the path of `cluster` if that says more than its name.
    pub(crate) fn append(&self, line: impl Display, cluster: &ClusterName) -> String {
        match self.get(cluster).filter(|path| path != cluster.as_str()) {
            Some(path) => format!("{line} (in {path})"),
            None => line.to_string(),
        }
    }

    /// A line with the path of each cluster whose name stands before a `|` in `text`, as in a key.
    pub(crate) fn legend(&self, text: &str) -> String {
        let names = text.split_whitespace().filter_map(|it| it.split_once('|'));
        let lines = BTreeSet::from_iter(names.map(|(name, _)| name)).into_iter();
        let line = |name: &str| {
            let path = self.get(&name.parse().ok()?).filter(|path| path != name)?;
            Some(format!("path    {name} is {}\n", printable(&path)))
        };
        lines.filter_map(line).collect()
    }

    /// The known clusters that are among `workspaces`.
    pub(crate) fn chosen(&self, workspaces: &Workspaces) -> HashSet<ClusterName> {
        let is_chosen = |it: &ClusterName| workspaces.contain(it, self.get(it).as_deref());
        self.0
            .store()
            .clusters()
            .into_iter()
            .filter(is_chosen)
            .collect()
    }
}

#[derive(clap::Args, Default)]
pub(crate) struct Workspaces {
    /// Only in workspaces with this path, where * is any text, as in 'root:org:*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    workspace: Vec<Pattern>,
}

impl Workspaces {
    pub(crate) fn are_all(&self) -> bool {
        self.workspace.is_empty()
    }

    /// A logical cluster's name also chooses it, but only in full.
    pub(crate) fn contain(&self, cluster: &ClusterName, path: Option<&str>) -> bool {
        let chooses =
            |it: &Pattern| it.0 == cluster.as_str() || path.is_some_and(|path| it.matches(path));
        self.are_all() || self.workspace.iter().any(chooses)
    }
}

#[derive(Clone)]
struct Pattern(String);

impl FromStr for Pattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*');
        let is_segment = |it: &str| !it.is_empty() && it.chars().all(is_allowed);
        let why =
            "expected a path of lower-case names and colons, such as root:org or 'root:org:*'";
        let is_valid = text.split(':').all(is_segment);
        is_valid.then(|| Self(text.to_owned())).ok_or(why)
    }
}

impl Pattern {
    fn matches(&self, path: &str) -> bool {
        let Some((first, others)) = self.0.split_once('*') else {
            return self.0 == path;
        };
        let (inner, last) = others.rsplit_once('*').unwrap_or(("", others));
        let middle = path
            .strip_prefix(first)
            .and_then(|it| it.strip_suffix(last));
        let rest = middle.and_then(|middle| {
            (inner.split('*')).try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))
        });
        rest.is_some()
    }
}
