//! Makes a kube-rs configuration of one context.

use super::file::{Cluster, Entry, Exec, File, User};
use crate::{
    model::{Error, Result},
    wire::transport::proxy_from_environment,
};
use kube::config::{
    self, AuthInfo, AuthProviderConfig, ExecAuthCluster, ExecConfig, ExecInteractiveMode,
};
use std::path::Path;

const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Of several `files`, the first to set a name or the current context wins. Blocks.
pub(super) fn config(files: &[File], context: Option<String>) -> Result<kube::Config> {
    if files
        .iter()
        .all(|file| file.clusters.0.is_empty() && file.contexts.0.is_empty())
    {
        return Err(Error::config(
            "it has no clusters and no contexts; is it a kubeconfig?",
        ));
    }
    let find = |what: &str, list: fn(&File) -> &Vec<Option<Entry>>, name: &str| {
        let found = files.iter().find_map(|file| {
            let entry = list(file)
                .iter()
                .flatten()
                .find(|entry| entry.name.0 == name)?;
            Some((entry, &file.folder))
        });
        found.ok_or_else(|| Error::config(format!("it has no {what} named {name:?}")))
    };
    let name = context
        .or_else(|| files.iter().find_map(|file| file.current_context.given()))
        .ok_or_else(|| {
            Error::config("it has no current-context; set one with `kubectl config use-context`")
        })?;
    let context = &find("context", |file| &file.contexts.0, &name)?.0.context.0;

    let cluster = context.cluster.given();
    let cluster =
        cluster.ok_or_else(|| Error::config(format!("the context {name:?} names no cluster")))?;
    let (entry, folder) = find("cluster", |file| &file.clusters.0, &cluster)?;
    let (mut config, info) = connection(&entry.cluster.0, folder)
        .map_err(|error| error.context(format_args!("cluster {cluster:?}")))?;
    if let Some(user) = context.user.given() {
        // Going on without credentials would give a 401 or 403 that does not say why.
        let (entry, folder) = find("user", |file| &file.users.0, &user)?;
        config.auth_info = auth_info(&entry.user.0, folder, info);
    }
    Ok(config)
}

/// How to reach `cluster`, and what an exec plugin may be told of it.
fn connection(cluster: &Cluster, folder: &Path) -> Result<(kube::Config, ExecAuthCluster)> {
    // URLs are not quoted: they may hold a password.
    let server = cluster
        .server
        .given()
        .ok_or_else(|| Error::config("it has no server"))?;
    let url = server.split(['?', '#']).next().unwrap_or_default().parse();
    let mut config =
        kube::Config::new(url.map_err(|_| Error::config("its server is not a valid URL"))?);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.0;
    config.disable_compression = cluster.disable_compression.0;
    config.tls_server_name = cluster.tls_server_name.given();
    config.proxy_url = match cluster.proxy_url.given() {
        Some(proxy) => Some(
            proxy
                .parse()
                .map_err(|_| Error::config("its proxy-url is not a valid URL"))?,
        ),
        None => proxy_from_environment(&config.cluster_url)?,
    };

    let info = ExecAuthCluster::try_from(&config::Cluster {
        server: Some(server),
        insecure_skip_tls_verify: config.accept_invalid_certs.then_some(true),
        certificate_authority: cluster.certificate_authority.path(folder),
        certificate_authority_data: cluster.certificate_authority_data.base64(),
        proxy_url: cluster.proxy_url.given(),
        tls_server_name: cluster.tls_server_name.given(),
        ..config::Cluster::default()
    });
    let mut info = info.map_err(|why| Error::config(why.to_string()))?;
    let extension = cluster
        .extensions
        .0
        .iter()
        .find(|entry| entry["name"] == EXEC_EXTENSION);
    info.config = extension.map(|entry| entry["extension"].clone());
    config.root_cert = info
        .certificate_authority_data
        .as_deref()
        .map(certificates)
        .transpose()?;
    if cluster.certificate_authority_data.given().is_none() {
        // kube reads it again when it is rotated.
        config.root_cert_file = cluster.certificate_authority.path(folder).map(Into::into);
    }
    Ok((config, info))
}

fn certificates(bundle: &[u8]) -> Result<Vec<Vec<u8>>> {
    let blocks = pem::parse_many(bundle).unwrap_or_default().into_iter();
    let certificates = blocks.filter(|block| block.tag() == "CERTIFICATE");
    Some(
        certificates
            .map(pem::Pem::into_contents)
            .collect::<Vec<_>>(),
    )
    .filter(|certificates| !certificates.is_empty())
    .ok_or_else(|| {
        Error::config("its certificate-authority holds no PEM certificate, or a broken one")
    })
}

fn auth_info(user: &User, folder: &Path, cluster: ExecAuthCluster) -> AuthInfo {
    let has_certificate = user
        .client_certificate
        .given()
        .or(user.client_certificate_data.given())
        .is_some();
    AuthInfo {
        client_certificate: user.client_certificate.path(folder),
        client_certificate_data: user.client_certificate_data.base64(),
        client_key: user.client_key.path(folder).filter(|_| has_certificate),
        client_key_data: user
            .client_key_data
            .base64()
            .filter(|_| has_certificate)
            .map(Into::into),
        token: user.token.given().map(Into::into),
        token_file: user.token_file.path(folder),
        impersonate: user.r#as.given(),
        impersonate_uid: user.as_uid.given(),
        impersonate_groups: user.as_groups.clone(),
        impersonate_user_extra: user.as_user_extra.clone(),
        username: user.username.given(),
        password: user
            .username
            .given()
            .map(|_| user.password.0.clone().into()),
        auth_provider: user
            .auth_provider
            .as_ref()
            .map(|provider| AuthProviderConfig {
                name: provider.name.0.clone(),
                config: (provider.config.0.iter())
                    .filter_map(|(key, value)| Some((key.clone(), value.given()?)))
                    .collect(),
                other: Default::default(),
            }),
        exec: user
            .exec
            .as_ref()
            .map(|exec| exec_config(exec, folder, cluster)),
        ..AuthInfo::default()
    }
}

fn exec_config(exec: &Exec, folder: &Path, cluster: ExecAuthCluster) -> ExecConfig {
    let variables = exec.env.0.iter().map(|variable| {
        let fields = [("name", &variable.name), ("value", &variable.value)];
        fields
            .map(|(key, text)| (key.to_owned(), text.0.clone()))
            .into()
    });
    ExecConfig {
        api_version: exec.api_version.given(),
        // A bare name is looked up in PATH.
        command: if exec.command.0.contains(std::path::is_separator) {
            exec.command.path(folder)
        } else {
            exec.command.given()
        },
        args: exec.args.clone(),
        env: Some(variables.collect()),
        install_hint: exec.install_hint.given(),
        interactive_mode: Some(match exec.interactive_mode.0.as_str() {
            "Never" => ExecInteractiveMode::Never,
            "Always" => ExecInteractiveMode::Always,
            _ => ExecInteractiveMode::IfAvailable,
        }),
        provide_cluster_info: exec.provide_cluster_info.0,
        cluster: Some(cluster),
        ..ExecConfig::default()
    }
}
