//! Finds and reads kubeconfigs the way kubectl does.

use crate::error::{Error, ErrorKind, Result};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use std::path::{Path, PathBuf};

/// `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.
///
/// Unlike `kube::Config::infer`, a broken kubeconfig is an error: falling back to the cluster that
/// the program happens to run in could send writes to the wrong place.
pub(super) async fn infer(context: Option<String>) -> Result<kube::Config> {
    let named = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let named: Vec<PathBuf> = std::env::split_paths(&named)
        .filter(|path| !path.as_os_str().is_empty())
        .collect();
    if !named.is_empty() {
        // kubectl passes over files that are missing, as long as one is there.
        let existing: Vec<PathBuf> = named.iter().filter(|path| path.exists()).cloned().collect();
        return load(
            if existing.is_empty() {
                &named
            } else {
                &existing
            },
            context,
        )
        .await;
    }
    match std::env::home_dir()
        .map(|home| home.join(".kube").join("config"))
        .filter(|path| path.exists())
    {
        Some(path) => load(&[path], context).await,
        None => kube::Config::incluster().map_err(|error| {
            let message = format!(
                "KUBECONFIG is not set, there is no ~/.kube/config, and this is not a pod ({error})"
            );
            Error::new(ErrorKind::Config, message).with_source(error)
        }),
    }
}

pub(super) async fn load(
    paths: &[impl AsRef<Path>],
    context: Option<String>,
) -> Result<kube::Config> {
    let mut merged = Kubeconfig::default();
    for path in paths.iter().map(AsRef::as_ref) {
        let read = Kubeconfig::read_from(path).and_then(|file| merged.merge(file));
        merged = read.map_err(|error| {
            explain(error).context(format_args!("kubeconfig {}", path.display()))
        })?;
    }
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    kube::Config::from_custom_kubeconfig(merged, &options)
        .await
        .map_err(|error| {
            let names: Vec<_> = paths
                .iter()
                .map(|path| path.as_ref().display().to_string())
                .collect();
            explain(error).context(format_args!("kubeconfig {}", names.join(", ")))
        })
}

fn explain(error: KubeconfigError) -> Error {
    let message = match &error {
        // The parser's own message shows the lines around the fault, which may hold a token.
        KubeconfigError::Parse(parse) => {
            let place = parse
                .location()
                .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            return Error::new(
                ErrorKind::Config,
                format!(
                    "not a valid kubeconfig in YAML or JSON{}",
                    place.unwrap_or_default()
                ),
            );
        }
        KubeconfigError::CurrentContextNotSet => {
            "it has no current-context; set one with `kubectl config use-context`".to_owned()
        }
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        KubeconfigError::LoadClusterOfContext(name) => {
            format!("it has no cluster named {name:?}, which the context refers to")
        }
        other => other.to_string(),
    };
    Error::new(ErrorKind::Config, message).with_source(error)
}
