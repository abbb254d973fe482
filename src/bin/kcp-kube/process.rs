//! What the examples have in common.

// Each uses a different part.
#![allow(dead_code)]

use kcp_kube::{Client, Source};
use std::{io::IsTerminal, path::Path};
use tracing_subscriber::EnvFilter;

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

/// The client that `--kubeconfig`, `--endpoint-slice` and `--single` ask for.
pub(crate) async fn connect(
    kubeconfig: Option<&Path>,
    endpoint_slice: Option<&str>,
    single: bool,
) -> kcp_kube::Result<Client> {
    let client = match kubeconfig {
        Some(path) => Client::from_kubeconfig(path).await?,
        None => Client::infer().await?,
    };
    client.with_source(match endpoint_slice {
        Some(name) => Source::endpoint_slice(name),
        None if single => Source::single(),
        None => Source::wildcard(),
    })
}

/// Resolves on SIGTERM or SIGINT, from this call on.
#[cfg(unix)]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut term, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Resolves on Ctrl-C.
#[cfg(not(unix))]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
