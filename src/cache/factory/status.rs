use crate::{
    cache::{informer::Status, watch::State},
    model::{Error, Resource},
};
use std::collections::BTreeMap;

/// A snapshot of how a [`Factory`](crate::Factory) and its informers are doing.
#[derive(Clone, Debug, Default)]
pub struct FactoryStatus {
    pub(super) state: State,
    pub(super) problems: Vec<Error>,
    pub(super) left_out: Vec<Resource>,
    pub(super) informers: BTreeMap<Resource, Status>,
    pub(super) has_settled: bool,
}

impl FactoryStatus {
    /// How finding the resources is going: failing if the groups, CRDs or bindings of an endpoint
    /// cannot be read at all. Each informer has a state of its own.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether the resources have been looked for and every informer has been tried, whatever came
    /// of it. It stays true.
    pub fn has_settled(&self) -> bool {
        self.has_settled
    }

    /// API groups and definitions that cannot be read. What was known of them is still watched.
    pub fn problems(&self) -> &[Error] {
        &self.problems
    }

    /// Resources without an informer because of
    /// [`max_informers`](crate::FactoryBuilder::max_informers).
    pub fn left_out(&self) -> &[Resource] {
        &self.left_out
    }

    /// The status of each informer.
    pub fn informers(&self) -> impl Iterator<Item = (&Resource, &Status)> {
        self.informers.iter()
    }
}
