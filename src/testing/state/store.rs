//! One shard's objects, with its resourceVersion sequence and a bounded history of changes.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use super::definition::GroupResource;
use crate::testing::json::Json;

/// Changes kept per resource, for watches and continue tokens.
const HISTORY: usize = 10_000;

/// Ordered as kcp's etcd keys are.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub(crate) struct Key {
    pub(crate) identity: String,
    pub(crate) cluster: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

/// A prefix of keys: each field may be set only if those before it are.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) identity: Option<String>,
    pub(crate) cluster: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
}

impl Scope {
    pub(crate) fn contains(&self, key: &Key) -> bool {
        let fits =
            |wanted: &Option<String>, value: &String| wanted.as_ref().is_none_or(|w| w == value);
        fits(&self.cluster, &key.cluster)
            && fits(&self.identity, &key.identity)
            && fits(&self.namespace, &key.namespace)
            && fits(&self.name, &key.name)
    }

    fn first_key(&self) -> Key {
        let Self {
            identity,
            cluster,
            namespace,
            name,
        } = self.clone();
        Key {
            identity: identity.unwrap_or_default(),
            cluster: cluster.unwrap_or_default(),
            namespace: namespace.unwrap_or_default(),
            name: name.unwrap_or_default(),
        }
    }
}

pub(crate) struct Stored {
    pub(crate) key: Key,
    /// At the version that was the storage version when it was written.
    pub(crate) value: Value,
    /// Served with metadata that no client can decode.
    pub(crate) corrupt: bool,
    /// Never updated. kcp's first update stores the cluster annotation, so it is never a no-op.
    pub(crate) fresh: bool,
}

impl Stored {
    /// The same object with other content.
    pub(crate) fn with(&self, value: Value) -> Self {
        Self {
            key: self.key.clone(),
            value,
            corrupt: self.corrupt,
            fresh: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) revision: u64,
    pub(crate) old: Option<Arc<Stored>>,
    pub(crate) new: Option<Arc<Stored>>,
}

impl Change {
    /// The object after the change, or its last state.
    pub(crate) fn latest(&self) -> Option<&Arc<Stored>> {
        self.new.as_ref().or(self.old.as_ref())
    }
}

#[derive(Default)]
struct Table {
    objects: BTreeMap<Key, Arc<Stored>>,
    history: VecDeque<Change>,
    /// The revision of the newest change that has left the history.
    forgotten: u64,
    changed: watch::Sender<()>,
}

impl Table {
    fn since(&self, revision: u64) -> impl DoubleEndedIterator<Item = &Change> {
        self.history
            .range(self.history.partition_point(|c| c.revision <= revision)..)
    }
}

#[derive(Default)]
pub(crate) struct Store {
    tables: HashMap<GroupResource, Table>,
    revision: u64,
    compacted: u64,
    /// Changes that the controllers have not seen yet.
    pub(crate) unseen: VecDeque<(GroupResource, Change)>,
}

impl Store {
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn get(&self, resource: &GroupResource, key: &Key) -> Option<&Arc<Stored>> {
        self.tables.get(resource)?.objects.get(key)
    }

    pub(crate) fn scan<'a>(
        &'a self,
        resource: &GroupResource,
        scope: Scope,
    ) -> impl Iterator<Item = &'a Arc<Stored>> + use<'a> {
        let from_start = self
            .tables
            .get(resource)
            .map(|table| table.objects.range(scope.first_key()..));
        from_start
            .into_iter()
            .flatten()
            .map(|(_, object)| object)
            .take_while(move |o| scope.contains(&o.key))
    }

    pub(crate) fn count(&self, resource: &GroupResource, scope: Scope) -> usize {
        match (self.tables.get(resource), &scope.identity) {
            (Some(table), None) => table.objects.len(),
            _ => self.scan(resource, scope).count(),
        }
    }

    /// Up to `limit` wanted objects after the key `after`, as they were at `revision`.
    pub(crate) fn snapshot(
        &self,
        resource: &GroupResource,
        scope: &Scope,
        (revision, after): (u64, Option<&Key>),
        limit: usize,
        wanted: impl Fn(&Stored) -> bool,
    ) -> Vec<Arc<Stored>> {
        let Some(table) = self.tables.get(resource) else {
            return Vec::new();
        };
        let first = scope.first_key();
        let start = after
            .filter(|after| **after >= first)
            .map_or(Bound::Included(&first), Bound::Excluded);
        let range = (start, Bound::Unbounded);
        let mut before_change = BTreeMap::new();
        for change in table.since(revision).rev() {
            before_change.extend(
                change
                    .latest()
                    .map(|object| (&object.key, change.old.as_ref())),
            );
        }
        let unchanged = (table
            .objects
            .range::<Key, _>(range)
            .map(|(_, object)| object))
        .take_while(|object| scope.contains(&object.key))
        .filter(|object| !before_change.contains_key(&object.key) && wanted(object));
        let changed = (before_change
            .range::<&Key, _>((start, Bound::Unbounded))
            .filter_map(|(_, object)| *object))
        .take_while(|object| scope.contains(&object.key))
        .filter(|object| wanted(object));
        let mut page: Vec<_> = unchanged
            .take(limit)
            .chain(changed.take(limit))
            .cloned()
            .collect();
        page.sort_by(|a, b| a.key.cmp(&b.key));
        page.truncate(limit);
        page
    }

    pub(crate) fn put(&mut self, resource: &GroupResource, mut object: Stored) -> Arc<Stored> {
        self.revision += 1;
        object
            .value
            .set(&["metadata", "resourceVersion"], self.revision.to_string());
        let object = Arc::new(object);
        let old = self
            .table(resource)
            .objects
            .insert(object.key.clone(), object.clone());
        self.record(resource, old, Some(object.clone()));
        object
    }

    pub(crate) fn remove(&mut self, resource: &GroupResource, key: &Key) {
        if let Some(old) = self.table(resource).objects.remove(key) {
            self.revision += 1;
            self.record(resource, Some(old), None);
        }
    }

    fn table(&mut self, resource: &GroupResource) -> &mut Table {
        self.tables.entry(resource.clone()).or_default()
    }

    fn record(
        &mut self,
        resource: &GroupResource,
        old: Option<Arc<Stored>>,
        new: Option<Arc<Stored>>,
    ) {
        let change = Change {
            revision: self.revision,
            old,
            new,
        };
        self.unseen.push_back((resource.clone(), change.clone()));
        let table = self.table(resource);
        table.history.push_back(change);
        if table.history.len() > HISTORY
            && let Some(oldest) = table.history.pop_front()
        {
            table.forgotten = oldest.revision;
        }
        if table.changed.receiver_count() > 0 {
            table.changed.send_replace(());
        }
    }

    pub(crate) fn subscribe(&mut self, resource: &GroupResource) -> watch::Receiver<()> {
        self.table(resource).changed.subscribe()
    }

    /// The oldest revision that a new watch or a continue token may start from.
    pub(crate) fn oldest(&self, resource: &GroupResource) -> u64 {
        self.tables
            .get(resource)
            .map_or(0, |table| table.forgotten)
            .max(self.compacted)
    }

    /// The first `limit` changes after `revision`, or `None` if some are forgotten.
    pub(crate) fn changes(
        &self,
        resource: &GroupResource,
        revision: u64,
        limit: usize,
    ) -> Option<Vec<Change>> {
        let table = self
            .tables
            .get(resource)
            .filter(|table| table.forgotten <= revision)?;
        Some(table.since(revision).take(limit).cloned().collect())
    }

    /// Expires every revision handed out so far. Open watches keep their place.
    pub(crate) fn compact(&mut self) {
        self.revision += 1;
        self.compacted = self.revision;
        for table in self.tables.values_mut() {
            // Only an open watch could still read the history.
            if table.changed.receiver_count() == 0 {
                table.history = Default::default();
            }
        }
    }
}
