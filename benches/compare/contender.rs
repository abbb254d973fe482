//! The course that each informer runs.

use crate::{
    common::server::Phase,
    cost::{self, Cost},
    process::Remote,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub(crate) trait Contender {
    /// Returns when the list of that resourceVersion is stored and the consumer has seen it.
    async fn list(&mut self, version: usize) -> Result<()>;

    /// Returns when the consumer has seen each of so many events after that resourceVersion.
    async fn watch(&mut self, since: usize, events: usize) -> Result<()>;

    /// How many objects are stored; `None` if storing is not its job.
    fn holds(&self) -> Option<usize>;
}

/// The cost of the first list, and of the phase that followed it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Costs {
    pub(crate) sync: Cost,
    pub(crate) then: Cost,
}

pub(crate) fn run<C: Contender>(
    remote: &Remote,
    then: Phase,
    start: impl AsyncFnOnce() -> Result<C>,
) -> Result<Costs> {
    let (workload, runtime) = (remote.workload, cost::runtime()?);
    remote.begin(Phase::Sync)?;
    let mut contender = runtime.block_on(start())?;
    let mut measure = |phase| {
        remote.begin(phase)?;
        let listed_at = workload.listed_at();
        let cost = cost::of(&runtime, async {
            match phase {
                Phase::Sync => contender.list(listed_at).await,
                Phase::Events => contender.watch(listed_at, workload.events).await,
                Phase::Churn => contender.watch(listed_at, 2 * workload.churn).await,
                Phase::Relist | Phase::RelistAll => contender.list(workload.relisted_at()).await,
            }
        })?;
        let held = contender.holds();
        ensure!(
            held.is_none_or(|held| held == workload.objects),
            "{held:?} objects are stored after {phase:?}"
        );
        Ok(cost)
    };
    let costs = Costs {
        sync: measure(Phase::Sync)?,
        then: measure(then)?,
    };
    // The process is about to end, and the peer would take long to free its store.
    std::mem::forget(contender);
    Ok(costs)
}
