//! What the long-running examples have in common.

use kcp_kube::Client;
use std::{io::IsTerminal, path::Path, process::ExitCode};
use tracing_subscriber::EnvFilter;

/// Runs `program` with logs on stderr, by `RUST_LOG`. Exits with 1 unless it returns true.
pub(crate) async fn main(
    name: &str,
    program: impl Future<Output = anyhow::Result<bool>>,
) -> ExitCode {
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("kcp_kube=warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    match program.await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{name}: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A client from `--kubeconfig`, or else from the environment.
pub(crate) async fn connect(kubeconfig: Option<&Path>) -> kcp_kube::Result<Client> {
    match kubeconfig {
        Some(path) => Client::from_kubeconfig(path).await,
        None => Client::infer().await,
    }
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
