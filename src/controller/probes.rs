//! `/readyz`, `/livez` and `/metrics`.

use super::health::Health;
use crate::model::{Error, Result};
use axum::{Router, http::StatusCode, routing::get};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{net::SocketAddr, sync::LazyLock, time::Duration};
use tokio::net::TcpListener;

/// Histograms grow until they are drained, also when nobody scrapes them.
const UPKEEP: Duration = Duration::from_secs(5);

/// A process has one recorder. `None` if the program has installed its own.
static METRICS: LazyLock<Option<PrometheusHandle>> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().ok());

/// Binds `address` now, and answers there for as long as the returned future is polled.
///
/// `/readyz` and `/livez` give 200 or 503, as `health` [is ready](Health::is_ready) or
/// [alive](Health::is_alive), with the reason as text. `/metrics` is in Prometheus's format, and
/// has what is recorded from this call on; if the program has a recorder of its own, it gives 501.
/// There is no authentication, and a reason can name a tenant's workspace or object.
///
/// [`Manager::serve`](super::Manager::serve) calls this. Use it directly for anything else that has
/// a [`Health`].
pub async fn serve_probes<H>(
    address: SocketAddr,
    health: H,
) -> Result<impl Future<Output = ()> + Send + use<H>>
where
    H: Fn() -> Health + Clone + Send + Sync + 'static,
{
    let refused = |error| Error::config(format!("cannot listen on {address}: {error}"));
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    let address = listener.local_addr().map_err(refused)?;
    tracing::info!(%address, "serving /readyz, /livez and /metrics");
    let probe = |passes: fn(&Health) -> bool| {
        let health = health.clone();
        get(async move || match health() {
            health if passes(&health) => (StatusCode::OK, health.to_string()),
            health => (StatusCode::SERVICE_UNAVAILABLE, health.to_string()),
        })
    };
    let metrics = METRICS.as_ref();
    let render = async move || {
        let elsewhere = "this program has a metrics recorder of its own";
        metrics
            .map(PrometheusHandle::render)
            .ok_or((StatusCode::NOT_IMPLEMENTED, elsewhere))
    };
    let routes = Router::new()
        .route("/readyz", probe(Health::is_ready))
        .route("/livez", probe(Health::is_alive))
        .route("/metrics", get(render));
    let upkeep = async move {
        while let Some(metrics) = metrics {
            tokio::time::sleep(UPKEEP).await;
            metrics.run_upkeep();
        }
    };
    // axum goes on after every error.
    Ok(async move {
        drop(tokio::join!(
            axum::serve(listener, routes).into_future(),
            upkeep
        ))
    })
}
