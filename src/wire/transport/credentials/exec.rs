//! Runs an exec plugin, and keeps what it gave until that expires or is refused.
//!
//! kube's own runner starts it three times for each server, and for every request in a token's
//! last minute.

use super::{bearer, unusable};
use crate::model::Result;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use http::HeaderValue;
use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::Arc,
    time::Duration,
};
use tokio::{io::AsyncReadExt, process::Command, time::Instant};

/// A plugin that fails, or whose credentials are refused, runs again no sooner than this.
const PAUSE: Duration = Duration::from_secs(1);
/// Long enough for a person to log in.
const TIMEOUT: Duration = Duration::from_secs(600);
const MAX_OUTPUT: u64 = 1 << 20;

/// What one run gave, and when.
type Run = Shared<BoxFuture<'static, (Result<Arc<Issued>>, Instant)>>;

pub(super) struct ExecPlugin {
    config: Arc<ExecConfig>,
    latest: Mutex<Option<Run>>,
}

pub(super) struct Issued {
    pub(super) header: Option<HeaderValue>,
    pub(super) certificate: Option<Certificate>,
    expiry: Option<Timestamp>,
}

/// In PEM.
#[derive(Clone, PartialEq)]
pub(crate) struct Certificate {
    pub(crate) chain: Arc<str>,
    pub(crate) key: Arc<str>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

impl ExecPlugin {
    pub(super) fn new(config: ExecConfig) -> Self {
        Self {
            config: config.into(),
            latest: Mutex::default(),
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<Issued>> {
        let run = {
            let mut latest = self.latest.lock();
            latest.take_if(|run| match run.peek() {
                Some((Ok(issued), _)) => issued.expiry.is_some_and(|at| at <= Timestamp::now()),
                Some((Err(_), at)) => at.elapsed() >= PAUSE,
                None => false,
            });
            latest.get_or_insert_with(|| self.start()).clone()
        };
        run.await.0
    }

    /// Drops what the server has refused. Returns whether the next request gets something else.
    pub(super) fn forget(&self, refused: &Arc<Issued>) -> bool {
        let mut latest = self.latest.lock();
        match latest.as_ref().and_then(Shared::peek) {
            Some((Ok(issued), at)) if Arc::ptr_eq(issued, refused) => {
                let is_due = at.elapsed() >= PAUSE;
                latest.take_if(|_| is_due).is_some()
            }
            _ => true,
        }
    }

    fn start(&self) -> Run {
        let config = self.config.clone();
        let run = async move {
            let issued = match tokio::time::timeout(TIMEOUT, output(&config)).await {
                Ok(output) => output.and_then(|output| parse(&output)),
                Err(_) => Err(format!("it did not end within {TIMEOUT:?}")),
            };
            let command = config.command.as_deref().unwrap_or_default();
            let issued =
                issued.map_err(|why| unusable(format_args!("exec plugin {command:?}: {why}")));
            (issued.map(Arc::new), Instant::now())
        };
        let run = run.boxed().shared();
        // A login goes on when the request that began it gives up.
        tokio::spawn(run.clone());
        run
    }
}

/// What the plugin prints may hold the token, so no error quotes it.
async fn output(config: &ExecConfig) -> Result<Vec<u8>, String> {
    let mut child = command(config)?.spawn().map_err(|why| {
        let hint = config
            .install_hint
            .iter()
            .map(|hint| format!("; {}", hint.trim()));
        format!("it cannot be started: {why}{}", hint.collect::<String>())
            .replace(char::is_control, " ")
    })?;
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        let read = stdout.take(MAX_OUTPUT).read_to_end(&mut output).await;
        read.map_err(|why| why.to_string())?;
    }
    let status = child.wait().await.map_err(|why| why.to_string())?;
    if !status.success() {
        return Err(format!("it failed with {status}; see its standard error"));
    }
    Ok(output)
}

fn command(config: &ExecConfig) -> Result<Command, &'static str> {
    let interactive = match config.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) => true,
        _ => io::stdin().is_terminal(),
    };
    let mut info = json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if config.provide_cluster_info {
        info["spec"]["cluster"] = json!(config.cluster);
    }
    let variables = config.env.iter().flatten();
    let mut command = Command::new(config.command.as_ref().ok_or("it has no command")?);
    command
        .args(config.args.iter().flatten())
        .envs(variables.filter_map(|entry| entry.get("name").zip(entry.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    for name in config.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    Ok(command)
}

fn parse(output: &[u8]) -> Result<Issued, String> {
    // client-go takes YAML too.
    let ExecCredential { status } = serde_saphyr::from_slice(output)
        .map_err(|_| "it did not print an ExecCredential with a status")?;
    let given = |field: Option<String>| field.filter(|text| !text.is_empty());
    let header = given(status.token)
        .map(|token| bearer(&token))
        .transpose()?;
    let certificate = match (
        given(status.client_certificate_data),
        given(status.client_key_data),
    ) {
        (Some(chain), Some(key)) => Some(Certificate {
            chain: chain.into(),
            key: key.into(),
        }),
        (None, None) if header.is_some() => None,
        (None, None) => return Err("it gave neither a token nor a certificate".into()),
        _ => return Err("it gave only one of a certificate and its key".into()),
    };
    let expiry = given(status.expiration_timestamp).map(|text| text.parse::<Timestamp>());
    let expiry = expiry
        .transpose()
        .map_err(|_| "its expirationTimestamp is not an RFC 3339 time")?;
    Ok(Issued {
        header,
        certificate,
        // Plugins written in Go print the year 1 for a time that they did not set.
        expiry: expiry.filter(|at| *at >= Timestamp::UNIX_EPOCH),
    })
}
