//! One log line when a shard goes, and one when it is back.
//!
//! Every informer and every write warns of a dead shard, again and again. So a warning that names a
//! shard's URL is held until that shard has been asked whether it is ready, and dropped if it is not.

use crate::{
    connection::{Access, Reach, shards},
    process::{
        self,
        logs::{self, OUTAGES},
    },
};
use anyhow::{Result, anyhow};
use futures_util::{FutureExt, StreamExt, stream, stream::BoxStream};
use kcp_kube::{
    Client, Source,
    apis::{APIExportEndpointSlice, Shard},
};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tracing::level_filters::LevelFilter;

/// Warnings beyond these are written at once.
const MAX_HELD: usize = 10_000;
const CHECK_PAUSE: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the warnings about each server go. A server's task ends when its sender is dropped.
type Servers = Arc<Mutex<BTreeMap<String, mpsc::Sender<String>>>>;

/// Takes over the warnings about the kubeconfig's server now, and about the source's other servers
/// while the future is polled.
pub(super) fn report(access: &Access) -> impl Future<Output = ()> + Send + use<> {
    let (client, servers) = (access.client.clone(), Servers::default());
    let home = access.home().map(|home| server_of(home.endpoint().url()));
    let home = home.unwrap_or_default();
    let mut others = stream::empty().boxed();
    // Whoever asks for debug logs wants them all.
    if !process::IS_EXAMPLE && LevelFilter::current() < LevelFilter::DEBUG {
        watch_only(&servers, &client, vec![home.clone()]);
        let servers = servers.clone();
        logs::hold_warnings(move |line| hold(&servers, line));
        others = other_servers(access).unwrap_or(others);
    }
    async move {
        while let Some(mut urls) = others.next().await {
            urls.push(home.clone());
            watch_only(&servers, &client, urls);
        }
    }
}

fn hold(servers: &Servers, line: &str) -> bool {
    let servers = servers.lock();
    let server = servers.iter().find(|(url, _)| process::mentions(line, url));
    server.is_some_and(|(_, held)| held.try_send(line.to_owned()).is_ok())
}

fn watch_only(servers: &Servers, client: &Client, urls: Vec<String>) {
    let mut servers = servers.lock();
    servers.retain(|url, _| urls.contains(url));
    for url in urls.into_iter().filter(|url| !url.is_empty()) {
        servers.entry(url.clone()).or_insert_with(|| {
            let (sender, held) = mpsc::channel(MAX_HELD);
            tokio::spawn(watch(client.clone(), url, held));
            sender
        });
    }
}

/// The servers that the Shards or the slice name, after each change.
fn other_servers(access: &Access) -> Result<BoxStream<'static, Vec<String>>> {
    Ok(match &access.reach {
        Reach::AllShards => {
            let root = access.client.with_source(Source::workspace("root"))?;
            let informer = root.informer_for::<Shard>().drop_managed_fields().start()?;
            let urls = informer.subscribe().map(move |_| {
                let named = informer.store().list().into_iter().map(|shard| {
                    let url = shards::url_of(&shard);
                    process::name_shard(&url, shard.object().name());
                    url
                });
                named.collect()
            });
            urls.boxed()
        }
        Reach::Slice(name) => {
            let own = access.client.with_source(Source::single())?;
            let informer = own.informer_for::<APIExportEndpointSlice>();
            let informer = informer.name(name).drop_managed_fields().start()?;
            let urls = informer.subscribe().map(move |_| {
                let slices = informer.store().list();
                let statuses = slices.iter().filter_map(|slice| slice.status.as_ref());
                let endpoints = statuses.flat_map(|status| &status.endpoints);
                endpoints.map(|it| server_of(&it.url)).collect()
            });
            let naming = shards::learn_names(own);
            stream::once(naming.then(async |()| urls)).flatten().boxed()
        }
        Reach::Single | Reach::OneServer => stream::empty().boxed(),
    })
}

/// A virtual workspace lives and dies with its server.
fn server_of(url: &str) -> String {
    url.split("/services/").next().unwrap_or(url).to_lowercase()
}

async fn watch(client: Client, url: String, mut held: mpsc::Receiver<String>) {
    let mut lines = Vec::new();
    while held.recv_many(&mut lines, MAX_HELD).await > 0 {
        let Err(error) = check(&client, &url).await else {
            lines.drain(..).for_each(|line| logs::write_line(&line));
            sleep(CHECK_PAUSE).await;
            continue;
        };
        lines.clear();
        let (shard, error) = match process::shard_in(&url) {
            Some(name) => (
                name.clone(),
                process::with_shard_flag(error.to_string(), &name),
            ),
            None => (url.clone(), error.to_string()),
        };
        tracing::warn!(target: OUTAGES, shard, error, "a shard is down; its workspaces wait until it is back");
        let back = async {
            while check(&client, &url).await.is_err() {
                sleep(CHECK_PAUSE * 2).await;
            }
            // Requests that were refused just before may not have been logged yet.
            sleep(CHECK_PAUSE).await;
        };
        tokio::select! {
            () = back => tracing::info!(target: OUTAGES, shard, "a shard is back"),
            () = async { while held.recv().await.is_some() {} } => return,
        }
    }
}

async fn check(client: &Client, url: &str) -> Result<()> {
    let answer = timeout(CHECK_TIMEOUT, client.check_ready(url)).await;
    Ok(answer.map_err(|_| anyhow!("{url} did not answer within {CHECK_TIMEOUT:?}"))??)
}
