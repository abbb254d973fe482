//! The flags by which every subcommand finds its kcp.

use anyhow::Result;
use kcp_kube::{Client, Source};
use std::path::PathBuf;

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The kubeconfig to use instead of KUBECONFIG
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// No wildcard: just the kubeconfig's own workspace or cluster
    #[arg(long)]
    pub(crate) single: bool,
    /// Work through the URLs of this APIExportEndpointSlice in the kubeconfig's workspace
    #[arg(long, value_name = "NAME", value_parser = slice_name, conflicts_with = "single")]
    endpoint_slice: Option<String>,
}

impl Connection {
    pub(crate) async fn connect(&self) -> Result<Client> {
        let client = match &self.kubeconfig {
            Some(path) => Client::from_kubeconfig(path).await?,
            None => Client::infer().await?,
        };
        Ok(client.with_source(match &self.endpoint_slice {
            Some(name) => Source::endpoint_slice(name),
            None if self.single => Source::single(),
            None => Source::wildcard(),
        })?)
    }
}

fn slice_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 253 && text.split('.').all(is_dns_word);
    let why = "expected a name of lower-case letters, digits, dashes and dots";
    is_valid.then(|| text.to_owned()).ok_or(why)
}

/// Whether `text` is made of lower-case letters, digits and inner dashes.
pub(crate) fn is_dns_word(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && text.trim_matches('-') == text
}
