//! Controllers, engagement and the manager.

mod engagement;
mod exports;
mod fairness;
mod fixture;
mod manager;
mod operations;
mod pacing;
mod paths;
mod queue;
mod readiness;
mod reconcile;
mod replicas;
mod resilience;
mod triggers;
