//! The shards of a kcp, and the credentials for each.

use crate::process;
use anyhow::{Context, Result, bail, ensure};
use kcp_kube::{
    Client, Error, ErrorKind,
    apis::{LogicalCluster, Shard},
    load_kubeconfig,
};
use kube::{Api, ResourceExt, api::ListParams};
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::time::timeout;

/// The shard's admin in kcp's own `admin.kubeconfig`.
const ADMIN_CONTEXT: &str = "shard-base";
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// A hint is not worth waiting for as long.
const HINT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NAMED: usize = 10;

/// The URL of each shard, by name.
pub(super) type Shards = BTreeMap<String, String>;

/// The shard's URL as the library's messages spell it.
pub(crate) fn url_of(shard: &Shard) -> String {
    shard.spec.base_url.trim_end_matches('/').to_lowercase()
}

/// Asks once, since a kube-rs client does not retry. A server without `root` lists none.
async fn list(client: &Client) -> kcp_kube::Result<Shards> {
    let api = Api::<Shard>::all(client.workspace("root")?.kube_client()?);
    let listed = match api.list(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => listed?.items,
    };
    let shards = Shards::from_iter(listed.iter().map(|it| (it.name_any(), url_of(it))));
    for (name, url) in &shards {
        process::name_shard(url, name);
    }
    Ok(shards)
}

/// The shards for `--all-shards`.
pub(super) async fn all(client: &Client) -> Result<Shards> {
    let late = || Error::new(ErrorKind::Timeout, "the server did not answer");
    let server = client.workspace("root")?.endpoint().clone();
    let shards = timeout(LIST_TIMEOUT, list(client)).await;
    let shards = shards
        .unwrap_or_else(|_| Err(late()))
        .map_err(|error| error.context(format_args!("list the Shards in root at {server}")))?;
    ensure!(
        !shards.is_empty(),
        "{server} lists no Shards in root; --all-shards needs a kubeconfig for the root shard or the front proxy"
    );
    Ok(shards)
}

/// Says so if the client's server is one shard of several.
pub(super) async fn hint_at_others(client: &Client) {
    if let Ok(Some(hint)) = timeout(HINT_TIMEOUT, hint(client)).await {
        process::note(hint);
    }
}

/// Has messages name the shards, if this user may list them.
pub(crate) async fn learn_names(client: Client) {
    let _ = timeout(HINT_TIMEOUT, list(&client)).await;
}

async fn hint(client: &Client) -> Option<String> {
    let (shards, root) = (list(client).await.ok()?, client.workspace("root").ok()?);
    if shards.len() > 1 {
        let own = shards.iter().find(|it| it.1 == root.endpoint().url());
        let own = own.map_or("one shard".to_owned(), |it| format!("the shard {}", it.0));
        return Some(format!(
            "this covers only {own} of {} ({}); --all-shards covers them all",
            shards.len(),
            names(&shards)
        ));
    }
    if !shards.is_empty() {
        return None;
    }
    // Only kcp serves this API, and there only the root shard has anything in `root`.
    let clusters = Api::<LogicalCluster>::all(root.kube_client().ok()?);
    let in_root = clusters.list(&ListParams::default()).await.ok()?;
    in_root.items.is_empty().then(|| {
        "this covers only one shard of several; --all-shards covers them all, given a kubeconfig for the root shard".to_owned()
    })
}

fn names(shards: &Shards) -> String {
    let mut names = Vec::from_iter(shards.keys().take(MAX_NAMED).map(String::as_str));
    names.extend((shards.len() > MAX_NAMED).then_some("..."));
    names.join(", ")
}

/// Parses `NAME=FILE`.
pub(super) fn name_and_file(text: &str) -> Result<(String, PathBuf)> {
    match text.split_once('=') {
        Some((name, file)) if !name.is_empty() && !file.is_empty() => {
            Ok((name.to_owned(), file.into()))
        }
        _ => bail!("expected a Shard's name and a file, as in east=east.kubeconfig"),
    }
}

/// Reads the files of `--shard-kubeconfig`.
pub(super) async fn read(files: &[(String, PathBuf)]) -> Result<BTreeMap<String, kube::Config>> {
    let mut configs = BTreeMap::new();
    for (name, file) in files {
        let earlier = configs.insert(name.clone(), admin_in(file).await?);
        ensure!(earlier.is_none(), "--shard-kubeconfig names {name} twice");
    }
    Ok(configs)
}

/// The current context of kcp's own file may not use wildcards, so its admin is preferred.
async fn admin_in(file: &Path) -> Result<kube::Config> {
    let current = load_kubeconfig(Some(file), None).await;
    let admin = load_kubeconfig(Some(file), Some(ADMIN_CONTEXT)).await;
    Ok(admin.or(current)?)
}

/// Points `config` at the URL that the shard `name` is watched through.
pub(super) fn aim(mut config: kube::Config, name: &str, shards: &Shards) -> Result<kube::Config> {
    let Some(url) = shards.get(name) else {
        bail!(
            "--shard-kubeconfig names {name}, but the shards are {}",
            names(shards)
        );
    };
    ensure!(
        url.starts_with("https://") || config.cluster_url.scheme_str() == Some("http"),
        "the baseURL of the shard {name} is not https, so it gets no credentials that are meant for https"
    );
    config.cluster_url = url
        .parse()
        .with_context(|| format!("the shard {name} has no valid baseURL"))?;
    Ok(config)
}
