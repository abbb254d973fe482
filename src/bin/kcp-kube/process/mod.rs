//! Logs, messages, signals and the exit status.

pub(crate) mod logs;
mod message;

pub(crate) use logs::start_logs;
pub(crate) use message::{
    escaped, mentions, name_shard, note, print, printable, shard_in, with_shard_flag,
};

use anyhow::{Context, Result};
use kcp_kube::{ErrorKind, controller::shutdown_signal};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// The name that messages start with: the program's, or the example's.
pub(crate) const NAME: &str = env!("CARGO_BIN_NAME");

/// Scripts rely on what the examples print, so those show no paths or hints, and never ask.
pub(crate) const IS_EXAMPLE: bool = !matches!(NAME.as_bytes(), b"kcp-kube");

/// A reconciler may be stopped at any point, so a server that hangs need not be waited for.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The exit status.
#[derive(Clone, Copy)]
pub(crate) enum Status {
    Success = 0,
    Failure = 1,
    Usage = 2,
}

impl Status {
    pub(crate) fn success_if(succeeded: bool) -> Self {
        if succeeded {
            Self::Success
        } else {
            Self::Failure
        }
    }

    /// Prints the error, if there is one. `Ok(false)` is a failure that has been reported.
    pub(crate) fn report(ended: Result<bool>) -> Self {
        if let Err(error) = &ended {
            message::fatal(error);
        }
        Self::success_if(ended.unwrap_or(false))
    }

    /// As [`report`](Self::report), for a reconciler. What the library finds invalid came from its flags.
    pub(crate) fn of_reconciler(ended: Result<bool>) -> Self {
        let cause = ended.as_ref().err().and_then(|error| error.downcast_ref());
        let is_misuse = cause.map(kcp_kube::Error::kind) == Some(ErrorKind::InvalidInput);
        let status = Self::report(ended);
        if is_misuse { Self::Usage } else { status }
    }
}

/// Ends the process. Returning from `main` would wait for an exec plugin that hangs.
pub(crate) fn exit(status: Status) -> ! {
    std::process::exit(status as i32)
}

/// Runs `work`, whose token is cancelled on SIGTERM or SIGINT. It then has [`DRAIN_TIMEOUT`] to
/// finish the writes that are under way.
pub(crate) async fn run_until_stopped(
    work: impl AsyncFnOnce(CancellationToken) -> Result<()>,
) -> Result<()> {
    let (signal, shutdown) = (shutdown_signal()?, CancellationToken::new());
    let overdue = async {
        signal.await;
        shutdown.cancel();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        ended = work(shutdown.clone()) => ended,
        () = overdue => Ok(()),
    }
}

/// Runs `work` that writes nothing, and so has nothing to finish: SIGTERM or SIGINT fails it at once.
pub(crate) async fn run_unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<()> {
    run_until_stopped(async |shutdown| {
        let ended = shutdown.run_until_cancelled(work).await;
        ended.context("interrupted")?
    })
    .await
}
