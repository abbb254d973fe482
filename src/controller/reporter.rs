//! Tells the log, the metrics and the health of work that does not get done.

use super::{health::Health, scheduler::RunningTask};
use crate::{
    model::{Error, ErrorKind},
    wire::telemetry::gauge,
};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

/// After a first consumer binds, its APIs appear one by one.
const UNSERVED_GRACE: Duration = Duration::from_secs(3);

pub(super) struct StallReporter {
    controller: Arc<str>,
    held_since: Option<Instant>,
    has_warned: bool,
}

impl StallReporter {
    pub(super) fn new(controller: Arc<str>) -> Self {
        Self {
            controller,
            held_since: None,
            has_warned: false,
        }
    }

    /// Warns once of each task.
    pub(super) fn stalled<'a>(
        &self,
        tasks: impl Iterator<Item = &'a mut RunningTask>,
    ) -> Option<Health> {
        let mut tasks = Vec::from_iter(tasks);
        gauge!("kcp_kube_stalled_reconciles", tasks.len(), "controller" => self.controller.clone());
        for task in tasks.iter_mut().filter(|task| !task.is_reported) {
            task.is_reported = true;
            tracing::warn!(controller = &*self.controller, "{}", describe(task));
        }
        let oldest = tasks.iter().min_by_key(|task| task.since)?;
        let message = format!("{}; {} stalled in all", describe(oldest), tasks.len());
        Some(Health::Degraded(Error::new(ErrorKind::Timeout, message)))
    }

    /// `cause` names the API that keys are waiting for, if any are.
    pub(super) fn held_back(&mut self, cause: Option<Error>) -> Option<Health> {
        let Some(error) = cause else {
            (self.held_since, self.has_warned) = (None, false);
            return None;
        };
        if self.held_since.get_or_insert_with(Instant::now).elapsed() < UNSERVED_GRACE {
            return Some(Health::Starting);
        }
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(controller = &*self.controller, %error, "nothing is reconciled");
        }
        Some(Health::Broken(error))
    }
}

impl Drop for StallReporter {
    fn drop(&mut self) {
        self.stalled(std::iter::empty());
    }
}

fn describe(task: &RunningTask) -> String {
    let seconds = task.since.elapsed().as_secs();
    match &task.key {
        Some(key) => format!("the reconcile of {key} has run for {seconds} s"),
        None => format!("the clean-up of {} has run for {seconds} s", task.cluster),
    }
}
