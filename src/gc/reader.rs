//! The live reads about owners, shared among their dependents.
//!
//! A UID cannot be named before its object exists. So a read that began after an owner was first
//! named, at `since`, and does not find it, speaks for every dependent of that owner.

use super::recent::RecentReads;
use crate::{
    ClusterName, Endpoint, Error, ErrorKind, Factory, Gone, Key, Object, Presence, Resource,
    Result, ServedApi, Workspace, apis::APIBinding,
};
use lru::LruCache;
use parking_lot::Mutex;
use std::{collections::HashSet, num::NonZeroUsize, sync::Arc, time::Duration};
use tokio::time::Instant;

pub(super) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";

/// Short, since a restored backup brings UIDs back, and a deletion's policy can be changed.
const OBJECT_LIFETIME: Duration = Duration::from_secs(2);
const API_LIFETIME: Duration = Duration::from_secs(10);
const REMEMBERED_MISSES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
/// A list of so many objects is one request.
const ONE_PAGE: usize = 500;

/// Something in one workspace.
type Located<T> = (Endpoint, ClusterName, T);
/// With the time at which the server's answer was in.
type Answered<T> = (T, Instant);
type Names = Arc<HashSet<(Option<String>, String)>>;

pub(super) struct OwnerReader {
    factory: Factory,
    objects: RecentReads<(Endpoint, Key), Answered<Option<Object>>>,
    /// `None` where a list would be too long.
    lists: RecentReads<Located<Resource>, Option<Answered<Names>>>,
    /// When an owner of a resource was last missing.
    misses: Mutex<LruCache<Located<Resource>, Instant>>,
    served: RecentReads<Located<String>, Vec<ServedApi>>,
    defined: RecentReads<Located<String>, Answered<Vec<ServedApi>>>,
    living: RecentReads<Located<()>, ()>,
}

impl OwnerReader {
    pub(super) fn new(factory: Factory) -> Self {
        Self {
            factory,
            objects: RecentReads::new(OBJECT_LIFETIME),
            lists: RecentReads::new(OBJECT_LIFETIME),
            misses: Mutex::new(LruCache::sparse(REMEMBERED_MISSES)),
            served: RecentReads::new(API_LIFETIME),
            defined: RecentReads::new(OBJECT_LIFETIME),
            living: RecentReads::new(OBJECT_LIFETIME),
        }
    }

    /// For an object whose deletion has moved on.
    pub(super) fn forget(&self, object: &Object) {
        self.objects
            .forget(&(object.endpoint().clone(), object.key()));
    }

    /// Whatever has this name; `None` is proof that nothing has.
    ///
    /// A 404 takes a second read, to confirm the shard, while lists share theirs. So once an owner
    /// is proven missing, others of its resource are looked for in lists.
    pub(super) async fn object(
        &self,
        workspace: &Workspace,
        api: &ServedApi,
        key: &Key,
        since: Instant,
    ) -> Result<Answered<Option<Object>>> {
        let read = async {
            let place = located(workspace, key.resource().clone());
            let missed = self.misses.lock().get(&place).copied();
            let found = if missed.is_some_and(|at| at.elapsed() < API_LIFETIME)
                && can_list(workspace, api, key)
            {
                let found = self.find_in_lists(workspace, key, since).await;
                found.inspect_err(|_| _ = self.misses.lock().pop(&place))?
            } else {
                (get(workspace, key).await?, Instant::now())
            };
            if found.0.is_none() {
                self.misses.lock().put(place, Instant::now());
            }
            Ok(found)
        };
        self.objects
            .get((workspace.endpoint().clone(), key.clone()), since, read)
            .await
    }

    async fn find_in_lists(
        &self,
        workspace: &Workspace,
        key: &Key,
        since: Instant,
    ) -> Result<Answered<Option<Object>>> {
        let list = || workspace.list(key.resource()).metadata();
        let all = async {
            let informer = self.factory.informer(key.resource());
            if informer.is_none_or(|it| it.store().in_cluster(key.cluster()).len() > ONE_PAGE) {
                return Ok(None);
            }
            let objects = list().await?;
            let names = objects.iter().map(|it| name(&it.key()));
            Ok(Some((Arc::new(names.collect()), Instant::now())))
        };
        let place = located(workspace, key.resource().clone());
        if let Some((names, at)) = self.lists.get(place, since, all).await?
            && !names.contains(&name(key))
        {
            return Ok((None, at));
        }
        let one = list().fields(&format!("metadata.name={}", key.name()));
        let objects = match key.namespace() {
            Some(namespace) => one.namespace(namespace).await?,
            None => one.await?,
        };
        let found = objects.into_iter().find(|it| name(&it.key()) == name(key));
        Ok((found, Instant::now()))
    }

    /// The discovery map may be older than a CRD that gave this plural to another kind or scope.
    pub(super) async fn confirm_api(
        &self,
        workspace: &Workspace,
        api: &ServedApi,
        since: Instant,
    ) -> Result<()> {
        let group = api.resource().group();
        if is_built_in(group) {
            return Ok(());
        }
        let place = located(workspace, group.to_owned());
        let served = self
            .served
            .get(place.clone(), since, workspace.apis(group))
            .await?;
        let is_current = served.iter().any(|now| {
            now.kind() == api.kind()
                && now.is_namespaced() == api.is_namespaced()
                && now.resource().plural() == api.resource().plural()
        });
        if !is_current {
            self.served.forget(&place);
            return Err(unseen("the API of its kind has just changed"));
        }
        Ok(())
    }

    /// Proves that no CRD or APIBinding defines a kind, and returns when.
    pub(super) async fn confirm_undefined(
        &self,
        workspace: &Workspace,
        group: &str,
        kind: &str,
        since: Instant,
    ) -> Result<Instant> {
        let place = located(workspace, group.to_owned());
        let (apis, at) = self
            .defined
            .get(place, since, defined_apis(workspace, group))
            .await?;
        if apis.iter().any(|api| api.kind() == kind) {
            return Err(unseen("the API of its kind has just changed"));
        }
        Ok(at)
    }

    /// Proves that a workspace was alive after `since`. kcp empties one before it removes it.
    pub(super) async fn confirm_living(&self, workspace: &Workspace, since: Instant) -> Result<()> {
        let read = async {
            let cluster = workspace.get("logicalclusters.core.kcp.io", None, "cluster");
            let is_virtual = workspace.endpoint().is_virtual_workspace();
            match cluster.metadata().await.map(|it| it.found()) {
                Ok(Some(it)) if it.is_deleting() => Err(unseen("its workspace is being deleted")),
                Ok(Some(_)) => Ok(()),
                // Not kcp.
                Err(error) if error.kind() == ErrorKind::NotServed && !is_virtual => {
                    confirm_presence(workspace).await
                }
                Ok(None) if !is_virtual => confirm_presence(workspace).await,
                Ok(None) => Err(unseen(
                    "the virtual workspace hides whether its workspace lives",
                )),
                Err(error) => Err(error.context("cannot tell whether its workspace lives")),
            }
        };
        self.living.get(located(workspace, ()), since, read).await
    }
}

async fn get(workspace: &Workspace, key: &Key) -> Result<Option<Object>> {
    let request = workspace.get(key.resource(), key.namespace(), key.name());
    match request.metadata().presence().await {
        Presence::There(object) => Ok(Some(object)),
        Presence::Gone(Gone::Object) => Ok(None),
        Presence::Gone(Gone::Workspace) => Err(unseen("its workspace is gone")),
        // The next attempt finds out whether another resource has the kind now.
        Presence::Gone(_) => Err(unseen("the API of its kind has just gone")),
        Presence::Unknown(why) => Err(why),
    }
}

/// All APIs of a group. Only discovery tells their kinds, so this fails if one is not served.
async fn defined_apis(workspace: &Workspace, group: &str) -> Result<Answered<Vec<ServedApi>>> {
    if is_built_in(group) {
        return Err(unseen("its workspace serves no such kind"));
    }
    // The kind's plural is unknown. Any other shows whether this server can prove an API gone.
    workspace
        .api_presence(Resource::new(group, "any")?)
        .await
        .known()?;
    let served = workspace.apis(group).await?;
    let crds = workspace.list(CRDS).metadata().await?;
    let bindings = match workspace
        .list("apibindings.apis.kcp.io")
        .full::<APIBinding>()
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotServed => Vec::new(),
        listed => listed?,
    };
    let bound = bindings.iter().flat_map(|it| it.bound_resources());
    let bound = bound.map(|it| (it.resource.as_str(), it.group.as_str()));
    let mut defined = crds
        .iter()
        .filter_map(|crd| crd.name().split_once('.'))
        .chain(bound);
    let is_served = |plural| served.iter().any(|api| api.resource().plural() == plural);
    if let Some((plural, _)) = defined.find(|(plural, of)| *of == group && !is_served(*plural)) {
        return Err(unseen(format!(
            "{plural}.{group} is defined, but is not served"
        )));
    }
    Ok((served, Instant::now()))
}

/// A virtual workspace's list may hide objects. An unusual name stays out of selectors.
fn can_list(workspace: &Workspace, api: &ServedApi, key: &Key) -> bool {
    let mut letters = key
        .name()
        .chars()
        .chain(key.namespace().unwrap_or_default().chars());
    !workspace.endpoint().is_virtual_workspace()
        && api.supports("list")
        && letters.all(|it| it.is_ascii_alphanumeric() || "-.:".contains(it))
}

/// The resource that a CRD defines.
pub(super) fn defined_by(crd: &Object) -> Option<Resource> {
    let (plural, group) = crd.name().split_once('.')?;
    Resource::new(if group == "core" { "" } else { group }, plural).ok()
}

fn is_built_in(group: &str) -> bool {
    !group.contains('.')
}

fn name(key: &Key) -> (Option<String>, String) {
    (key.namespace().map(str::to_owned), key.name().to_owned())
}

fn located<T>(workspace: &Workspace, what: T) -> Located<T> {
    (
        workspace.endpoint().clone(),
        workspace.cluster().clone(),
        what,
    )
}

/// Proves that a workspace is behind its endpoint.
pub(super) async fn confirm_presence(workspace: &Workspace) -> Result<()> {
    if workspace.presence().await.is_there() {
        return Ok(());
    }
    let (endpoint, cluster) = (workspace.endpoint(), workspace.cluster());
    Err(unseen(format!(
        "nothing shows that {endpoint} still has the workspace {cluster}"
    )))
}

/// Something is not shown, which is no proof that it is gone.
pub(super) fn unseen(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::NotFound, why)
}
