//! Which APIs each logical cluster of a shard serves.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::builtin;
use super::definition::{Definition, GroupResource};

type ByCluster = BTreeMap<String, Arc<Definition>>;

#[derive(Default)]
pub(crate) struct Catalog {
    /// Per cluster, by resource and identity. A CRD has the empty identity.
    clusters: HashMap<String, BTreeMap<(GroupResource, String), Arc<Definition>>>,
    /// The same entries by resource, identity and cluster, for wildcard requests.
    resources: HashMap<GroupResource, BTreeMap<String, ByCluster>>,
    /// The definition from which kcp has built its wildcard cache of each resource.
    first: HashMap<GroupResource, Arc<Definition>>,
}

impl Catalog {
    /// Adds or replaces a definition, and returns the one that it replaced.
    pub(crate) fn insert(
        &mut self,
        cluster: &str,
        definition: Arc<Definition>,
    ) -> Option<Arc<Definition>> {
        let (resource, identity) = (definition.resource.clone(), definition.identity.clone());
        let identities = self.resources.entry(resource.clone()).or_default();
        if identities.is_empty() {
            self.first.insert(resource.clone(), definition.clone());
        }
        identities
            .entry(identity.clone())
            .or_default()
            .insert(cluster.into(), definition.clone());
        self.clusters
            .entry(cluster.into())
            .or_default()
            .insert((resource, identity), definition)
    }

    pub(crate) fn remove(
        &mut self,
        cluster: &str,
        resource: &GroupResource,
        identity: &str,
    ) -> Option<()> {
        let served = self.clusters.get_mut(cluster)?;
        served.remove(&(resource.clone(), identity.into()))?;
        if served.is_empty() {
            self.clusters.remove(cluster);
        }
        let identities = self.resources.get_mut(resource)?;
        identities.get_mut(identity)?.remove(cluster);
        identities.retain(|_, clusters| !clusters.is_empty());
        if identities.is_empty() {
            self.resources.remove(resource);
        }
        self.replace_first(resource);
        Some(())
    }

    /// The cache goes with the last definition of its shape, but the CRD behind a binding outlives it.
    fn replace_first(&mut self, resource: &GroupResource) -> Option<()> {
        let first = self.first.get(resource)?;
        let identities = self
            .resources
            .get(resource)
            .into_iter()
            .flat_map(BTreeMap::values);
        let mut all = identities.flat_map(BTreeMap::values);
        if !all.any(|d| (&d.kind, d.namespaced) == (&first.kind, first.namespaced)) {
            match self.stand_in(resource, None).cloned() {
                Some(next) => self.first.insert(resource.clone(), next),
                None if first.identity.is_empty() => self.first.remove(resource),
                None => None,
            };
        }
        Some(())
    }

    pub(crate) fn first(&self, resource: &GroupResource) -> Option<&Arc<Definition>> {
        self.first.get(resource)
    }

    /// Whether the resource's objects lie under several prefixes in etcd: one per identity, and one for all CRDs.
    pub(crate) fn is_spread(&self, resource: &GroupResource) -> bool {
        self.resources
            .get(resource)
            .is_some_and(|identities| identities.len() > 1)
    }

    /// What `cluster` serves under this name: a built-in or system CRD, else a bound resource, else its own CRD.
    pub(crate) fn find(&self, cluster: &str, resource: &GroupResource) -> Option<&Arc<Definition>> {
        builtin::find(resource)
            .or_else(|| self.own(cluster).filter(|d| d.resource == *resource).last())
    }

    pub(crate) fn find_kind(
        &self,
        cluster: &str,
        group: &str,
        kind: &str,
    ) -> Option<&Arc<Definition>> {
        let fits = |d: &&Arc<Definition>| d.kind == kind && d.resource.group == group;
        builtin::all()
            .find(fits)
            .or_else(|| self.own(cluster).filter(fits).last())
    }

    /// The cluster's CRDs and bound resources, also those that another one hides.
    pub(crate) fn own(&self, cluster: &str) -> impl Iterator<Item = &Arc<Definition>> + use<'_> {
        self.clusters
            .get(cluster)
            .into_iter()
            .flat_map(BTreeMap::values)
    }

    /// One definition for each resource that `cluster` serves.
    pub(crate) fn served(&self, cluster: &str) -> Vec<Arc<Definition>> {
        let mut served: BTreeMap<_, _> = self.own(cluster).map(|d| (&d.resource, d)).collect();
        served.extend(builtin::all().map(|d| (&d.resource, d)));
        served.into_values().cloned().collect()
    }

    /// The definition that stands in for all of that name, or for all with that identity.
    pub(crate) fn stand_in(
        &self,
        resource: &GroupResource,
        identity: Option<&str>,
    ) -> Option<&Arc<Definition>> {
        let identities = self.resources.get(resource)?;
        let clusters = match identity {
            Some(identity) => identities.get(identity)?,
            None => identities.values().next()?,
        };
        clusters.values().next()
    }
}
