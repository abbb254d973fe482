use super::{
    handle::Factory,
    selection::{Pattern, ResourceSelection},
};
use crate::{
    cache::informer::Registry,
    model::{Error, Result, Selector},
};
use std::{sync::Arc, time::Duration};

/// Chooses the resources and objects of a [`Factory`]. Bad input is reported by
/// [`start`](Self::start).
///
/// A pattern is a resource (`widgets.example.io`), a group (`*.example.io`; `*.` for the core
/// group) or `*`. How many informers list at once is set in
/// [`WatchOptions`](crate::WatchOptions::concurrent_lists).
#[must_use = "a factory does nothing until it is started"]
pub struct FactoryBuilder {
    registry: Arc<Registry>,
    selection: Result<ResourceSelection>,
}

impl FactoryBuilder {
    pub(crate) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            selection: Ok(ResourceSelection::default()),
        }
    }

    fn try_edit(mut self, edit: impl FnOnce(&mut ResourceSelection) -> Result<()>) -> Self {
        self.selection = self
            .selection
            .and_then(|mut selection| edit(&mut selection).map(|()| selection));
        self
    }

    fn edit(mut self, edit: impl FnOnce(&mut ResourceSelection)) -> Self {
        if let Ok(selection) = &mut self.selection {
            edit(selection);
        }
        self
    }

    /// Watches only resources that match one of the included patterns. By default all do.
    pub fn include(self, pattern: &str) -> Self {
        self.try_edit(|selection| {
            Pattern::parse(pattern).map(|pattern| selection.include.push(pattern))
        })
    }

    /// Leaves out resources that match, even if they are included.
    pub fn exclude(self, pattern: &str) -> Self {
        self.try_edit(|selection| {
            Pattern::parse(pattern).map(|pattern| selection.exclude.push(pattern))
        })
    }

    /// Watches only resources that support these verbs as well as `list` and `watch`.
    pub fn verbs(self, verbs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|selection| selection.verbs.extend(verbs.into_iter().map(Into::into)))
    }

    /// As [`InformerBuilder::labels`](crate::InformerBuilder::labels), for every informer.
    pub fn labels(self, selector: impl TryInto<Selector, Error: Into<Error>>) -> Self {
        self.try_edit(|selection| selection.filter.add_labels(selector))
    }

    /// As [`InformerBuilder::namespace`](crate::InformerBuilder::namespace), for every informer.
    pub fn namespace(self, namespace: &str) -> Self {
        self.try_edit(|selection| selection.filter.set_namespace(namespace))
    }

    /// As [`InformerBuilder::drop_annotations`](crate::InformerBuilder::drop_annotations), for
    /// every informer.
    pub fn drop_annotations(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|selection| selection.filter.add_dropped_annotations(keys))
    }

    /// The most informers that run at once; the rest are [reported](crate::FactoryStatus::left_out).
    /// Built-ins get theirs first. Workspaces then take turns, each with its oldest API that has no
    /// informer yet, so that no tenant can crowd out the others. Default 1,000.
    pub fn max_informers(self, informers: usize) -> Self {
        self.edit(|selection| selection.max_informers = informers)
    }

    /// The longest time between two reads of discovery. It is read sooner after a CRD or APIBinding
    /// changes, where the caller may watch those. Default 30 s.
    pub fn discovery_interval(self, interval: Duration) -> Self {
        self.edit(|selection| {
            selection.discovery_interval = interval.max(Duration::from_millis(10))
        })
    }

    /// Starts the factory. Its informers are shared with equal ones of the same client.
    pub fn start(self) -> Result<Factory> {
        Factory::start(self.registry, self.selection?)
    }
}
