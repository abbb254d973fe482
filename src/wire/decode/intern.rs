//! Tables that let objects share origins and shapes. They hold weak references, so each value is
//! freed with its last object.

use crate::model::{ClusterName, ObjectSource, Shape};
use hashbrown::{DefaultHashBuilder, HashTable};
use std::{
    hash::BuildHasher,
    sync::{Arc, Weak},
};

/// Tenants choose the keys that make up a shape, and the hash is fast rather than strong. This cap
/// bounds what collisions could cost. Past it the table starts afresh, and only sharing is lost.
const MAX_SHAPES: usize = 1024;

/// Dead entries are swept before the table grows, so its size follows that of the live ones.
struct WeakTable<T>(HashTable<(u64, Weak<T>)>);

impl<T> Default for WeakTable<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

impl<T> WeakTable<T> {
    #[inline]
    fn get(&self, hash: u64) -> Option<Arc<T>> {
        self.0.find(hash, |entry| entry.0 == hash)?.1.upgrade()
    }

    /// A value takes the place of any other with the same hash.
    #[cold]
    fn insert(&mut self, hash: u64, value: T) -> Arc<T> {
        let hash_of = |entry: &(u64, Weak<T>)| entry.0;
        if self.0.len() == self.0.capacity() {
            self.0.retain(|entry| entry.1.strong_count() > 0);
            let live = self.0.len();
            self.0.shrink_to(2 * live, hash_of);
            self.0.reserve(live / 2, hash_of);
        }
        let value = Arc::new(value);
        self.0
            .entry(hash, |entry| entry.0 == hash, hash_of)
            .insert((hash, Arc::downgrade(&value)));
        value
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    table: WeakTable<Shape>,
    hasher: DefaultHashBuilder,
}

impl Shapes {
    /// `None` unless `text` is UTF-8.
    #[inline]
    pub(super) fn get(&mut self, text: &[u8]) -> Option<Arc<Shape>> {
        let hash = self.hasher.hash_one(text);
        if let Some(shape) = self.table.get(hash).filter(|shape| shape.text() == text) {
            return Some(shape);
        }
        if self.table.0.len() >= MAX_SHAPES {
            self.table = WeakTable::default();
        }
        Some(self.table.insert(hash, Shape::new(text)?))
    }
}

/// One source for each cluster that has objects, so there is no cap. kcp chooses the names.
#[derive(Default)]
pub(super) struct ObjectSources {
    table: WeakTable<ObjectSource>,
    hasher: DefaultHashBuilder,
    /// Lists are sorted by cluster, so this is most often the next one too.
    last: Option<Arc<ObjectSource>>,
}

impl ObjectSources {
    /// `None` unless `cluster` is a cluster's name.
    #[inline]
    pub(super) fn get(
        &mut self,
        cluster: &[u8],
        make: impl FnOnce(ClusterName) -> ObjectSource,
    ) -> Option<Arc<ObjectSource>> {
        let is_it = |source: &Arc<ObjectSource>| source.cluster.as_str().as_bytes() == cluster;
        if !self.last.as_ref().is_some_and(is_it) {
            let hash = self.hasher.hash_one(cluster);
            self.last = Some(match self.table.get(hash).filter(is_it) {
                Some(source) => source,
                None => {
                    let name = ClusterName::from_server(str::from_utf8(cluster).ok()?).ok()?;
                    self.table.insert(hash, make(name))
                }
            });
        }
        self.last.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_follows_the_live_values() {
        let mut table = WeakTable::default();
        let kept = table.insert(0, 0);
        for number in 1..100_000_u64 {
            table.insert(number.wrapping_mul(0x9e37_79b9_7f4a_7c15), number);
        }
        assert!(table.0.capacity() < 32);
        assert_eq!(table.get(0), Some(kept));
    }
}
