use crate::{
    cache::{factory::FactoryStatus, informer::Status, watch::State},
    lease::Ownership,
    model::{Error, ErrorKind},
};
use std::fmt;

/// How a controller is doing, for readiness and liveness probes.
///
/// Failed reconciles do not count: one tenant's bad object must not take a process out of service.
/// A replica that owns nothing is as healthy as one that does.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Health {
    /// It has not made its first lists. Alive, not ready.
    #[default]
    Starting,
    /// There is nothing to watch yet, for this reason, such as no binding. Alive and ready.
    Waiting(String),
    /// It follows all its endpoints. Alive and ready.
    Running,
    /// An endpoint is failing or hides objects, or a reconcile is stalled, and the rest is served.
    /// Alive and ready.
    Degraded(Error),
    /// An informer reaches none of its endpoints, keys wait for an API that is not served, or the
    /// Leases cannot be written. It keeps trying, which a restart would not improve on. Alive,
    /// not ready.
    Broken(Error),
    /// It died or failed to start, and its [`Manager`](super::Manager) will try again. Alive, not
    /// ready.
    Restarting(Error),
    /// It died; under a manager, which still keeps trying, five times in a row. Neither alive nor
    /// ready.
    Failed(Error),
    /// It was shut down. Alive, not ready.
    Stopped,
}

impl Health {
    /// Whether it does all that can be done, so that a rollout may go on.
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Waiting(_) | Self::Running | Self::Degraded(_))
    }

    /// False if the process should be restarted.
    pub fn is_alive(&self) -> bool {
        !matches!(self, Self::Failed(_))
    }

    pub(super) fn of_leases(ownership: &Ownership) -> Self {
        match ownership.state() {
            State::Syncing => Self::Starting,
            State::Synced => Self::Running,
            State::Waiting(reason) if ownership.is_released() => Self::Waiting(reason),
            State::Waiting(reason) => Self::Broken(Error::new(ErrorKind::NotFound, reason)),
            State::Failing(error) => Self::Broken(error),
        }
    }

    /// The one that needs attention most; `Running` if there is none.
    pub fn worst(all: impl IntoIterator<Item = Self>) -> Self {
        let rank = |health: &Self| match health {
            Self::Running => 0,
            Self::Waiting(_) => 1,
            Self::Degraded(_) => 2,
            Self::Starting => 3,
            Self::Stopped => 4,
            Self::Broken(_) => 5,
            Self::Restarting(_) => 6,
            Self::Failed(_) => 7,
        };
        all.into_iter().max_by_key(rank).unwrap_or(Self::Running)
    }
}

impl From<&Status> for Health {
    fn from(status: &Status) -> Self {
        let serves_any = status.endpoints().any(|(_, state)| state.is_synced());
        match status.state() {
            State::Failing(error) if serves_any => Self::Degraded(error.clone()),
            State::Failing(error) => Self::Broken(error.clone()),
            State::Waiting(reason) => Self::Waiting(reason.clone()),
            State::Syncing if !status.has_synced() && !serves_any => Self::Starting,
            State::Syncing | State::Synced => {
                status.conflicts().next().map_or(Self::Running, |conflict| {
                    Self::Degraded(conflict.to_error())
                })
            }
        }
    }
}

impl From<&FactoryStatus> for Health {
    /// A resource that cannot be watched only degrades it, as long as another can.
    fn from(status: &FactoryStatus) -> Self {
        let informers = || status.informers().map(|(_, status)| status);
        let serves_any = informers()
            .flat_map(Status::endpoints)
            .any(|(_, state)| state.is_synced());
        let states = informers().map(Status::state).chain([status.state()]);
        match states
            .filter_map(State::error)
            .chain(status.problems())
            .next()
        {
            Some(error) if !serves_any => Self::Broken(error.clone()),
            _ if !status.has_settled() && !serves_any => Self::Starting,
            Some(error) => Self::Degraded(error.clone()),
            None => Self::Running,
        }
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting"),
            Self::Waiting(reason) => write!(f, "waiting: {reason}"),
            Self::Running => f.write_str("running"),
            Self::Degraded(error) => write!(f, "degraded: {error}"),
            Self::Broken(error) => write!(f, "broken: {error}"),
            Self::Restarting(error) => write!(f, "restarting: {error}"),
            Self::Failed(error) => write!(f, "failed: {error}"),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}
