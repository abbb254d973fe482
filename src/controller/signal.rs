use crate::model::{Error, Result};

/// Resolves on SIGTERM, with which Kubernetes stops a pod, or on Ctrl-C. From this call on, neither
/// ends the process by itself. Pass it to [`graceful_shutdown_on`](super::Controller::graceful_shutdown_on).
///
/// # Panics
/// Outside a tokio runtime.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + use<>> {
    let refused = |error| Error::config(format!("cannot listen for signals: {error}"));
    #[cfg(unix)]
    let [mut stop, mut interrupt] = {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| signal(kind).map_err(refused);
        [
            listen(SignalKind::terminate())?,
            listen(SignalKind::interrupt())?,
        ]
    };
    #[cfg(windows)]
    let (mut stop, mut interrupt) = {
        use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
        (
            ctrl_shutdown().map_err(refused)?,
            ctrl_c().map_err(refused)?,
        )
    };
    Ok(async move {
        tokio::select! {
            _ = stop.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
