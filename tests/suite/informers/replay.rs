//! A subscriber that rebuilds the state from its events, and refuses any that make no sense.

use std::collections::BTreeMap;

use futures_util::{FutureExt, StreamExt};
use kcp_kube::{Event, Events, Item, Object, Resource};
use serde_json::Value;

/// UID and resourceVersion, by resource, cluster, namespace and name.
pub(crate) type Snapshot = BTreeMap<[String; 4], (String, String)>;

fn entry(object: &Object) -> ([String; 4], (String, String)) {
    let resource = object.resource().group_resource().to_string();
    let key = [
        resource.as_str(),
        object.cluster().as_str(),
        object.namespace().unwrap_or_default(),
        object.name(),
    ];
    let state = (object.uid().into(), object.resource_version().into());
    (key.map(String::from), state)
}

pub(crate) fn snapshot<T: Item>(objects: impl IntoIterator<Item = T>) -> Snapshot {
    let entries = objects.into_iter().map(|item| entry(item.as_ref()));
    entries.collect()
}

/// The snapshot of `objects` as a server shows them in one cluster.
pub(crate) fn snapshot_of_json(resource: &str, cluster: &str, objects: &[Value]) -> Snapshot {
    let resource = resource.parse::<Resource>().unwrap().group_resource();
    let entry = |object: &Value| {
        let field = |name| object["metadata"][name].as_str().unwrap_or("").to_owned();
        let key = [
            resource.to_string(),
            cluster.into(),
            field("namespace"),
            field("name"),
        ];
        (key, (field("uid"), field("resourceVersion")))
    };
    objects.iter().map(entry).collect()
}

pub(crate) struct Replay<T = Object> {
    events: Events<T>,
    pub(crate) state: Snapshot,
    has_synced: bool,
}

impl<T: Item> Replay<T> {
    pub(crate) fn new(events: Events<T>) -> Self {
        Self {
            events,
            state: Snapshot::new(),
            has_synced: false,
        }
    }

    /// Replays the next event, if one is there.
    pub(crate) fn step(&mut self) -> Option<Event<T>> {
        let event = self
            .events
            .next()
            .now_or_never()?
            .expect("events never end");
        let Some((key, now)) = event.object().map(|item| entry(item.as_ref())) else {
            assert!(
                !std::mem::replace(&mut self.has_synced, true),
                "synced twice"
            );
            return Some(event);
        };
        let before = self.state.insert(key.clone(), now.clone());
        match &event {
            Event::Added(_) => assert_eq!(before, None, "{key:?} was added twice"),
            Event::Modified { old, .. } => {
                let (old_key, old) = entry(old.as_ref());
                assert_eq!(
                    (&old_key, Some(&old)),
                    (&key, before.as_ref()),
                    "`old` is wrong"
                );
                assert_eq!(old.0, now.0, "{key:?} was modified into a namesake");
            }
            Event::Deleted(_) => {
                assert_eq!(before.map(|(uid, _)| uid), Some(now.0), "deleted {key:?}");
                self.state.remove(&key);
            }
            _ => assert_eq!(before, Some(now), "{key:?} was resynced to another state"),
        }
        Some(event)
    }

    /// Replays all events that are there, and describes each, as `added a`.
    pub(crate) fn drain(&mut self) -> Vec<String> {
        let describe = |event: Event<T>| {
            let verb = match event {
                Event::Added(_) => "added",
                Event::Modified { .. } => "modified",
                Event::Deleted(_) => "deleted",
                Event::Resync(_) => "resync",
                _ => return "synced".to_owned(),
            };
            format!("{verb} {}", event.object().unwrap().as_ref().name())
        };
        std::iter::from_fn(|| self.step()).map(describe).collect()
    }
}
