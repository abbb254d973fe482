//! What a dry run notes in place of each write.

use crate::{ClusterName, Key};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    collections::{BTreeSet, HashMap},
    fmt::Display,
    sync::Arc,
};

/// Every write asks this first. In a real run it notes nothing, and lets all pass.
#[derive(Clone, Default)]
pub(super) struct DryRun(Option<Arc<Mutex<Notes>>>);

type Copies = HashMap<Key, Option<Value>>;

#[derive(Default)]
struct Notes {
    lines: BTreeSet<String>,
    /// The copies that would be written or deleted, by their sources' cluster and namespace.
    copies: HashMap<(ClusterName, Option<String>), Copies>,
    /// Who would have taken each new name on the target.
    names: HashMap<String, String>,
}

fn namespace_of(source: &Key) -> (ClusterName, Option<String>) {
    let namespace = source.namespace().map(str::to_owned);
    (source.cluster().clone(), namespace)
}

impl DryRun {
    pub(super) fn on() -> Self {
        Self(Some(Arc::default()))
    }

    pub(super) fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Tells whether a write is only noted, and must not be made.
    pub(super) fn skips(&self, verb: &str, object: impl Display, why: impl Display) -> bool {
        if let Some(notes) = &self.0 {
            let line = format!("{verb:7} {object}: {why}");
            notes.lock().lines.insert(line);
        }
        self.is_on()
    }

    /// Whether `name` would still be free for `owner`, who then has it.
    pub(super) fn reserve(&self, name: &str, owner: &str) -> bool {
        self.0.as_ref().is_none_or(|notes| {
            let names = &mut notes.lock().names;
            names.entry(name.into()).or_insert_with(|| owner.into()) == owner
        })
    }

    /// Notes what the copy of `source` would be; `None` if it would be deleted.
    pub(super) fn set_copy(&self, source: &Key, copy: Option<Value>) {
        if let Some(notes) = &self.0 {
            let copies = &mut notes.lock().copies;
            let neighbours = copies.entry(namespace_of(source)).or_default();
            neighbours.insert(source.clone(), copy);
        }
    }

    pub(super) fn has_deleted(&self, source: &Key) -> bool {
        self.0.as_ref().is_some_and(|notes| {
            let copies = &notes.lock().copies;
            let neighbours = copies.get(&namespace_of(source));
            matches!(neighbours.and_then(|it| it.get(source)), Some(None))
        })
    }

    /// For each noted copy from the namespace of `key`, by its source, whether it passes `check`.
    pub(super) fn check_neighbours(
        &self,
        key: &Key,
        check: impl Fn(&Value) -> bool,
    ) -> HashMap<Key, bool> {
        let notes = self.0.as_ref().map(|notes| notes.lock());
        let copies = (notes.iter()).filter_map(|notes| notes.copies.get(&namespace_of(key)));
        let checked = copies.flatten();
        checked
            .map(|(source, copy)| (source.clone(), copy.as_ref().is_some_and(&check)))
            .collect()
    }

    /// The copies that would be written, with their sources.
    pub(super) fn written(&self) -> Vec<(Key, Value)> {
        let notes = self.0.as_ref().map(|notes| notes.lock());
        let copies = notes.iter().flat_map(|notes| notes.copies.values());
        let written = copies.flatten();
        written
            .filter_map(|(source, copy)| Some((source.clone(), copy.clone()?)))
            .collect()
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let notes = self.0.as_ref().map(|notes| notes.lock());
        Vec::from_iter(notes.iter().flat_map(|notes| &notes.lines).cloned())
    }
}
