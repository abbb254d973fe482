//! Finds and reads kubeconfigs the way kubectl does.

mod context;
mod file;

use crate::model::{Error, Result};
use std::path::{Path, PathBuf};

/// `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
///
/// Unlike `kube::Config::infer`, a broken kubeconfig is an error: falling back to the cluster that
/// the program happens to run in could send writes to the wrong place.
pub(crate) async fn infer(context: Option<String>) -> Result<kube::Config> {
    let named = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let named: Vec<PathBuf> = std::env::split_paths(&named)
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    if !named.is_empty() {
        // kubectl passes over files that are missing, as long as one is there.
        let existing: Vec<PathBuf> = named.iter().filter(|path| path.exists()).cloned().collect();
        let paths = if existing.is_empty() { named } else { existing };
        return load(&paths, context).await;
    }
    match std::env::home_dir()
        .map(|home| home.join(".kube").join("config"))
        .filter(|path| path.exists())
    {
        Some(path) => load(&[path], context).await,
        None if context.is_some() => Err(Error::config(
            "a context was asked for, but KUBECONFIG is not set and there is no ~/.kube/config",
        )),
        None => kube::Config::incluster().map_err(|error| {
            let message = format!(
                "KUBECONFIG is not set, there is no ~/.kube/config, and this is not a pod ({error})"
            );
            Error::config(message).with_source(error)
        }),
    }
}

pub(crate) async fn load(
    paths: &[impl AsRef<Path>],
    context: Option<String>,
) -> Result<kube::Config> {
    let paths: Vec<PathBuf> = paths.iter().map(|path| path.as_ref().into()).collect();
    let loaded = tokio::task::spawn_blocking(move || {
        let mut files = Vec::new();
        for path in &paths {
            let named = |error: Error| error.context(format_args!("kubeconfig {}", path.display()));
            files.extend(file::read(path).map_err(named)?);
        }
        let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        context::config(&files, context)
            .map_err(|error| error.context(format_args!("kubeconfig {}", names.join(", "))))
    });
    let interrupted = |_| Error::config("reading the kubeconfig was interrupted");
    loaded.await.map_err(interrupted)?
}
