use crate::{model::Result, wire::kubeconfig};
use std::path::Path;

/// Reads a kubeconfig as a [`Client`](crate::Client) does, for
/// [`ClientBuilder::endpoint_config`](crate::ClientBuilder::endpoint_config) or to change it first.
///
/// Without a `path` it looks where [`Client::infer`](crate::Client::infer) does, and without a
/// `context` it takes the current one.
///
/// ```no_run
/// # async fn connect() -> kcp_kube::Result<()> {
/// let east = kcp_kube::load_kubeconfig(Some("east.kubeconfig".as_ref()), Some("shard-base")).await?;
/// let client = kcp_kube::Client::builder().endpoint_config(east).infer().await?;
/// # Ok(()) }
/// ```
pub async fn load_kubeconfig(path: Option<&Path>, context: Option<&str>) -> Result<kube::Config> {
    let context = context.filter(|name| !name.is_empty()).map(str::to_owned);
    match path {
        Some(path) => kubeconfig::load(&[path], context).await,
        None => kubeconfig::infer(context).await,
    }
}
