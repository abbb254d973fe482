//! Logs, signals and the exit status.

use anyhow::Result;
use kcp_kube::controller::shutdown_signal;
use std::{
    io::{IsTerminal, Write},
    time::Duration,
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// The name that messages start with: the program's, or the example's.
pub(crate) const NAME: &str = env!("CARGO_BIN_NAME");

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
            // There is nowhere to report that stderr is closed.
            let _ = writeln!(std::io::stderr(), "{NAME}: {error}");
        }
        Self::success_if(ended.unwrap_or(false))
    }
}

/// Ends the process. Returning from `main` would wait for an exec plugin that hangs.
pub(crate) fn exit(status: Status) -> ! {
    std::process::exit(status as i32)
}

/// Logs to stderr as `RUST_LOG` says, or else as `default` does.
pub(crate) fn start_logs(default: &str) {
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default)),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .log_internal_errors(false)
        .init();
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
