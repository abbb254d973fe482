//! Secondary indexes. One exists only once somebody has asked for it.

use super::table::is_sparse;
use crate::model::Item;
use hashbrown::{HashMap, HashSet};
use std::{
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
};

pub(super) type Indexer<T> = Box<dyn Fn(&T) -> Vec<String> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum IndexId {
    Namespace,
    Uid,
    OwnerUid,
    Custom(u64),
}

pub(super) struct IndexEntries<T> {
    indexer: Indexer<T>,
    values: HashMap<Box<str>, HashSet<ByKey<T>>>,
}

struct ByKey<T>(T);

impl<T: Item> ByKey<T> {
    fn key(&self) -> (&str, Option<&str>, &str) {
        let object = self.0.as_ref();
        (object.cluster().as_str(), object.namespace(), object.name())
    }
}

impl<T: Item> Hash for ByKey<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl<T: Item> PartialEq for ByKey<T> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<T: Item> Eq for ByKey<T> {}

impl<T: Item> IndexEntries<T> {
    pub(super) fn build<'a>(indexer: Indexer<T>, items: impl Iterator<Item = &'a T>) -> Self {
        let mut entries = Self {
            indexer,
            values: HashMap::new(),
        };
        items.for_each(|item| entries.add(item));
        entries
    }

    pub(super) fn get(&self, value: &str) -> impl Iterator<Item = &T> {
        self.values
            .get(value)
            .into_iter()
            .flatten()
            .map(|entry| &entry.0)
    }

    pub(super) fn add(&mut self, item: &T) {
        for value in self.values_of(item) {
            self.values
                .entry(value.into())
                .or_default()
                .replace(ByKey(item.clone()));
        }
    }

    pub(super) fn remove(&mut self, item: &T) {
        for value in self.values_of(item) {
            let Some(items) = self.values.get_mut(value.as_str()) else {
                continue;
            };
            items.remove(&ByKey(item.clone()));
            if items.is_empty() {
                self.values.remove(value.as_str());
            } else if is_sparse(items.len(), items.capacity()) {
                items.shrink_to_fit();
            }
        }
        if is_sparse(self.values.len(), self.values.capacity()) {
            self.values.shrink_to_fit();
        }
    }

    /// A panic over one tenant's object must not end the watch for all.
    fn values_of(&self, item: &T) -> Vec<String> {
        catch_unwind(AssertUnwindSafe(|| (self.indexer)(item))).unwrap_or_else(|_| {
            tracing::error!(object = %item.as_ref().key(), "an index function panicked; the object is left out of that index");
            Vec::new()
        })
    }
}
