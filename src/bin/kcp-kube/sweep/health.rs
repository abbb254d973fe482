//! One view of how a listing is doing, for one informer as for a factory.

use anyhow::{Error, anyhow};
use kcp_kube::{Client, ErrorKind, FactoryStatus, State, Status};
use std::{collections::BTreeSet, future::pending, time::Duration};
use tokio::time::{sleep, timeout};

/// A listing that has got nowhere after this long makes us check that the server is there.
const PROBE_AFTER: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Health {
    /// Whether a list has arrived from anywhere.
    pub(crate) has_listed: bool,
    /// Whether a list is on its way.
    pub(crate) is_syncing: bool,
    /// Why there is nothing at all to list yet.
    pub(crate) waiting: Option<String>,
    /// Why single resources among many have nothing to list.
    pub(crate) unserved: Vec<String>,
    /// Whatever keeps objects from being listed.
    pub(crate) problems: BTreeSet<String>,
    /// Whether one of the failures may pass by itself.
    pub(crate) may_recover: bool,
    /// Whether one of them will not.
    is_refused: bool,
}

impl Health {
    pub(crate) fn of_informer(status: &Status) -> Self {
        let mut health = Self::default();
        health.add_informer(status);
        health.waiting = health.unserved.pop();
        health
    }

    pub(crate) fn of_factory(status: &FactoryStatus) -> Self {
        let mut health = Self::default();
        health.add_state(status.state());
        health.is_syncing |= !status.has_settled();
        status.problems().iter().for_each(|e| health.add_error(e));
        for (_, informer) in status.informers() {
            health.add_informer(informer);
        }
        for resource in status.left_out() {
            let problem = format!("{resource} is left out: there are too many resources");
            health.problems.insert(problem);
        }
        health.waiting = match status.state() {
            State::Waiting(reason) => Some(reason.clone()),
            _ if health.unserved.len() < status.informers().count() => None,
            _ => health.unserved.first().cloned(),
        };
        health
    }

    /// Whether nothing has ever worked, and waiting will not change that.
    pub(crate) fn is_hopeless(&self) -> bool {
        self.is_refused && !self.has_listed && !self.is_syncing && self.unserved.is_empty()
    }

    fn add_informer(&mut self, status: &Status) {
        self.has_listed |= status.has_synced();
        self.add_state(status.state());
        status
            .endpoints()
            .for_each(|(_, state)| self.add_state(state));
        if let State::Waiting(reason) = status.state() {
            self.unserved.push(reason.clone());
        }
        let undecodable = status.undecodable().map(|(_, error)| error.to_string());
        self.problems.extend(undecodable);
        self.problems
            .extend(status.conflicts().map(ToString::to_string));
        self.is_syncing |= status.is_checking_definitions();
    }

    fn add_state(&mut self, state: &State) {
        self.is_syncing |= matches!(state, State::Syncing);
        if let Some(error) = state.error() {
            self.add_error(error);
        }
    }

    fn add_error(&mut self, error: &kcp_kube::Error) {
        self.may_recover |= error.is_retryable();
        self.is_refused |= !error.is_retryable();
        let mut problem = error.to_string();
        if problem.contains("single-cluster source") {
            problem.push_str(" (--single)");
        }
        self.problems.insert(problem);
    }
}

/// Resolves if the kubeconfig's own server gives no HTTP answer at all. Informers would keep
/// trying, but at the start a wrong address is likelier than an outage.
pub(crate) async fn unreachable(client: &Client) -> Error {
    sleep(PROBE_AFTER).await;
    let Ok(workspace) = client.own_workspace().or_else(|_| client.workspace("root")) else {
        return pending().await;
    };
    let server = workspace.endpoint();
    match timeout(PROBE_TIMEOUT, workspace.groups()).await {
        Err(_) => anyhow!("cannot reach {server}: no answer within {PROBE_TIMEOUT:?}"),
        Ok(Err(error))
            if error.kind() == ErrorKind::Unavailable && error.status_code().is_none() =>
        {
            anyhow!("cannot reach the server: {error}")
        }
        Ok(_) => pending().await,
    }
}
