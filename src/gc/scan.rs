//! Proof that no dependent is unseen: a fresh discovery, and a live list of every resource.

use super::{
    context::GcContext,
    graph::{Graph, distinct},
    hold::Gap,
    reader::{CRDS, confirm_presence, defined_by},
    reference::ObjectId,
    source,
};
use crate::{ClusterName, Object, Resource, State, Workspace};
use futures_util::{StreamExt, stream};
use std::collections::HashSet;

const REQUESTS_AT_ONCE: usize = 8;

/// The dependents and waiting owners of one workspace, and of those in which it may own objects.
#[derive(Default)]
pub(super) struct LiveScan {
    pub(super) graph: Graph,
    /// With any of these, the scan proves nothing.
    pub(super) gaps: Vec<Gap>,
    listed: HashSet<(ClusterName, Resource)>,
}

impl LiveScan {
    pub(super) async fn take(context: &GcContext, workspace: &Workspace) -> Self {
        let mut scan = Self::default();
        scan.add_workspace(context, workspace).await;
        for cluster in context.allowed.dependents_of(workspace.cluster()) {
            let counted = async {
                let other = context.allowed_workspace(&cluster)?;
                scan.add_workspace(context, &other).await;
                confirm_presence(&other).await
            };
            let failure = counted.await.err();
            scan.gaps.extend(failure.map(|why| Gap::new(None, why)));
        }
        scan.gaps.sort();
        scan
    }

    /// Whether the object's resource was listed in its workspace.
    pub(super) fn covers(&self, object: &Object) -> bool {
        let resource = object.resource().group_resource();
        self.listed.contains(&(object.cluster().clone(), resource))
    }

    /// The cache stands in where the scan has no list.
    pub(super) fn dependents(&self, context: &GcContext, owner: &ObjectId) -> Vec<Object> {
        let cache = context.cache.read();
        let cached = cache.graph.dependents(owner).filter(|it| !self.covers(it));
        distinct(self.graph.dependents(owner).chain(cached).cloned())
    }

    async fn add_workspace(&mut self, context: &GcContext, workspace: &Workspace) {
        if workspace.endpoint().is_virtual_workspace() {
            let why = "a virtual workspace shows only a part of each workspace";
            return self.gaps.push(Gap::new(None, why));
        }
        let resources = self.discover(context, workspace).await;
        let served = HashSet::<String>::from_iter(resources.iter().map(Resource::crd_name));
        let mut undiscovered = Vec::new();
        let mut lists = stream::iter(resources)
            .map(|resource| async move { (list(context, workspace, &resource).await, resource) })
            .buffer_unordered(REQUESTS_AT_ONCE);
        while let Some((listed, resource)) = lists.next().await {
            let Ok(objects) = listed.map_err(|gap| self.gaps.push(gap)) else {
                continue;
            };
            if resource.to_string() == CRDS {
                let missing = objects.iter().filter(|crd| !served.contains(crd.name()));
                undiscovered.extend(missing.cloned());
            }
            for object in objects {
                self.graph.insert(&context.node(object));
            }
            self.listed.insert((workspace.cluster().clone(), resource));
        }
        for crd in undiscovered {
            self.gaps.extend(hidden_by(context, &crd).await);
        }
    }

    async fn discover(&mut self, context: &GcContext, workspace: &Workspace) -> Vec<Resource> {
        let groups = workspace.groups().await.unwrap_or_else(|error| {
            self.gaps.push(Gap::new(None, error));
            Vec::new()
        });
        let mut fetches = stream::iter(groups)
            .map(|group| async move { (workspace.apis(&group).await, group) })
            .buffer_unordered(REQUESTS_AT_ONCE);
        let is_watched = |group: &str| {
            let informers = context.factory.informers();
            informers.iter().any(|it| it.resource().group() == group)
        };
        let mut resources = Vec::new();
        while let Some((apis, group)) = fetches.next().await {
            match apis {
                // Discovery reads a 404 as an empty group.
                Ok(apis) if apis.is_empty() && is_watched(&group) => {
                    let why = format!("the API group {group:?} is listed, but shows no resources");
                    self.gaps.push(Gap::new(None, why));
                }
                Ok(apis) => resources.extend(
                    apis.iter()
                        .filter(|api| api.supports("list") && api.supports("delete"))
                        .map(|api| api.resource().group_resource()),
                ),
                Err(error) => self.gaps.push(Gap::new(None, error)),
            }
        }
        resources
    }
}

async fn list(
    context: &GcContext,
    workspace: &Workspace,
    resource: &Resource,
) -> Result<Vec<Object>, Gap> {
    match source::state(&context.factory, resource, workspace.endpoint()) {
        Some(state @ (State::Syncing | State::Failing(_))) => {
            Err(Gap::new(Some(resource), format!("its informer is {state}")))
        }
        _ => (workspace.list(resource).metadata().await)
            .map_err(|error| Gap::new(Some(resource), error)),
    }
}

/// A CRD that discovery lacks may still have objects: discovery trails, and a CRD can stop serving
/// all of its versions for a while. One that was never established has none.
async fn hidden_by(context: &GcContext, crd: &Object) -> Option<Gap> {
    let resource = defined_by(crd);
    let crd = match context.client.get(crd).await {
        Ok(lookup) => lookup.found()?,
        Err(error) => return Some(Gap::new(resource.as_ref(), error)),
    };
    let mut conditions = crd["status"]["conditions"].as_array()?.iter();
    conditions
        .any(|condition| condition["type"] == "Established" && condition["status"] == "True")
        .then(|| Gap::new(resource.as_ref(), "it has a CRD, but is not served"))
}
