//! One deadline for a call of several steps.

use crate::{ErrorKind, Result, Workspace, wait::Waiter};
use serde::Serialize;
use std::time::Duration;
use tokio::time::{Instant, sleep};

pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Deadline {
    started: Instant,
    timeout: Duration,
}

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        Self {
            started: Instant::now(),
            timeout,
        }
    }

    /// Waits in `workspace` for the time that is left.
    pub(super) fn wait(&self, workspace: &Workspace) -> Waiter {
        workspace.wait(self.timeout.saturating_sub(self.started.elapsed()))
    }

    /// Creates `object`, or fails with `AlreadyExists` if it was there before the call. If a reply
    /// was lost, what exists afterwards may be anybody's.
    ///
    /// kcp's admission answers 403 until its caches know a new type or export, just as it does for
    /// a misspelt one. So refusals are tried again, but only for a quarter of the time.
    pub(super) async fn create(
        &self,
        workspace: &Workspace,
        resource: &str,
        object: &(impl Serialize + Sync),
    ) -> Result<()> {
        let mut may_be_ours = false;
        loop {
            let Err(error) = workspace.create(resource, object).await else {
                return Ok(());
            };
            let patience = match error.kind() {
                ErrorKind::AlreadyExists if may_be_ours => return Ok(()),
                ErrorKind::Forbidden | ErrorKind::NotServed | ErrorKind::NotFound => {
                    self.timeout / 4
                }
                _ if error.is_retryable() => self.timeout,
                _ => return Err(error),
            };
            if self.started.elapsed() >= patience {
                return Err(error);
            }
            may_be_ours |= error.may_have_taken_effect();
            sleep(PAUSE).await;
        }
    }
}
