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
        let both = read(path)
            .await
            .and_then(|file| merged.merge(file).map_err(explain));
        merged =
            both.map_err(|error| error.context(format_args!("kubeconfig {}", path.display())))?;
    }
    choose(merged, context).await.map_err(|error| {
        let names: Vec<_> = paths
            .iter()
            .map(|path| path.as_ref().display().to_string())
            .collect();
        error.context(format_args!("kubeconfig {}", names.join(", ")))
    })
}

async fn read(path: &Path) -> Result<Kubeconfig> {
    // The files that it names are read later, when the working directory may be another.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    // kube panics on UTF-16 text that was cut off.
    let read = tokio::task::spawn_blocking(|| Kubeconfig::read_from(path)).await;
    let mut file = read
        .map_err(|_| Error::new(ErrorKind::Config, "not valid text"))?
        .map_err(explain)?;
    // kubectl writes `""` for a field that is not set, and a later file may then set it.
    for field in [
        &mut file.current_context,
        &mut file.kind,
        &mut file.api_version,
    ] {
        field.take_if(|value| value.is_empty());
    }
    Ok(file)
}

async fn choose(file: Kubeconfig, context: Option<String>) -> Result<kube::Config> {
    let refuse = |message: String| Err(Error::new(ErrorKind::Config, message));
    if file.clusters.is_empty() && file.contexts.is_empty() {
        return refuse("it has no clusters and no contexts; is it a kubeconfig?".into());
    }
    // kube would go on without credentials, and the server's 401 or 403 would not say why.
    let name = context.as_ref().or(file.current_context.as_ref());
    let chosen = file.contexts.iter().find(|named| Some(&named.name) == name);
    let user = chosen.and_then(|named| named.context.as_ref()?.user.as_ref());
    if let Some(user) = user.filter(|user| !user.is_empty())
        && !file.auth_infos.iter().any(|named| named.name == *user)
    {
        return refuse(format!(
            "it has no user named {user:?}, which the context refers to"
        ));
    }
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let config = kube::Config::from_custom_kubeconfig(file, &options).await;
    config.map_err(explain)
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
        KubeconfigError::ReadConfig(why, _) => format!("cannot read it: {why}"),
        other => other.to_string(),
    };
    Error::new(ErrorKind::Config, message).with_source(error)
}
