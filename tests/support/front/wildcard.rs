//! `/clusters/*`: decides what a request asks for, and whether kcp would serve it.

use std::io;
use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use http::Method;
use http::request::Parts;
use tokio_util::sync::CancellationToken;

use super::resource::{BUILT_INS, Resource, SYSTEM_CRDS, page_not_found};
use super::selector::Selector;
use super::storage::Storage;
use super::view::View;
use super::workspace::Workspace;
use super::{discovery, list, watch};
use crate::support::etcd::is_compacted;
use crate::support::wire::{self, JSON, elements, header_text, json_response, parameter, status};

const OBJECT: &str = "PartialObjectMetadata";
const LIST: &str = "PartialObjectMetadataList";

/// The collection that a URL names.
struct Target<'a> {
    group: &'a str,
    version: &'a str,
    plural: &'a str,
    in_namespace: bool,
}

/// `any` is the workspace that lends its discovery documents.
pub async fn answer(
    storage: &Arc<Storage>,
    any: &Workspace,
    parts: Parts,
    up: CancellationToken,
) -> Response {
    let segments: Vec<_> = parts.uri.path().split_terminator('/').skip(1).collect();
    let (group, version, rest) = match segments[..] {
        ["api"] | ["api", _] | ["apis"] => return discovery::answer(any, &parts, "").await,
        ["apis", group] | ["apis", group, _] => return discovery::answer(any, &parts, group).await,
        ["api", version, ref rest @ ..] => ("", version, rest),
        ["apis", group, version, ref rest @ ..] => (group, version, rest),
        _ => return any.answer(parts.clone(), Bytes::new()).await,
    };
    let (plural, in_namespace) = match rest {
        [plural] if parts.method == Method::GET => (plural, false),
        ["namespaces", _, plural] if parts.method == Method::GET => (plural, true),
        _ => return refuse(405, "this verb is not supported in the `*` logical cluster"),
    };
    let target = Target {
        group,
        version,
        plural,
        in_namespace,
    };
    match read(storage, &target, &parts, up).await {
        Ok(response) => response,
        Err(error) if is_compacted(&error) => refuse(410, "the resource version is too old"),
        Err(error) => refuse(500, &error.to_string()),
    }
}

async fn read(
    storage: &Arc<Storage>,
    target: &Target<'_>,
    parts: &Parts,
    up: CancellationToken,
) -> io::Result<Response> {
    let query = parts.uri.query().unwrap_or_default();
    let is_watch = wire::is_watch(query);
    // Any clause decides on the route, but only the one that wins on the encoding.
    let accept = header_text(&parts.headers, "accept");
    let clauses = || accept.split(',').map(str::trim);
    let partial = clauses().any(|clause| matches!(converts_to(clause), Some(OBJECT | LIST)));
    let winner = clauses().find(|clause| {
        let is_json = clause.is_empty() || clause.starts_with(JSON) || clause.starts_with("*/*");
        is_json && matches!(converts_to(clause), None | Some(OBJECT | LIST))
    });

    let now = storage.etcd.revision().await?;
    let Some(resource) = find(storage, target, partial, now).await? else {
        return Ok(
            match BUILT_INS.iter().any(|known| known.0 == target.group) {
                true => refuse(404, "the server could not find the requested resource"),
                false => page_not_found(),
            },
        );
    };
    let metadata_only = match (winner.map(converts_to), is_watch) {
        (Some(Some(LIST)), false) | (Some(Some(OBJECT)), true) => true,
        (Some(None), _) | (Some(Some(_)), true) => false,
        _ => return Ok(refuse(406, "none of the accepted forms fits this request")),
    };
    let labels = parameter(query, "labelSelector");
    let Some(selector) = Selector::parse(&labels, &parameter(query, "fieldSelector")) else {
        return Ok(refuse(400, "unable to parse the selector"));
    };
    let view = View {
        resource,
        selector,
        in_namespace: target.in_namespace,
        metadata_only,
    };
    match is_watch {
        true => Ok(watch::answer(storage.clone(), view, query, now, up)),
        false => list::answer(storage, &view, query, now).await,
    }
}

async fn find(
    storage: &Storage,
    target: &Target<'_>,
    partial: bool,
    now: u64,
) -> io::Result<Option<Resource>> {
    let (group, version, plural) = (target.group, target.version, target.plural);
    if let Some(resource) = Resource::built_in(group, plural) {
        return Ok((version == "v1").then_some(resource));
    }
    let Some(crd) = storage.any_crd(&format!("{plural}.{group}"), now).await? else {
        return Ok(None);
    };
    let accepted = elements(&crd["status"]["conditions"]).iter().any(|c| {
        (c["type"] == "NamesAccepted" || c["type"] == "Established") && c["status"] == "True"
    });
    let mut versions = elements(&crd["spec"]["versions"]).iter();
    let whole = SYSTEM_CRDS.contains(&(group, plural))
        && versions.any(|v| v["name"] == version && v["served"] == true);
    Ok((accepted && (partial || whole)).then(|| Resource::custom(&crd, version)))
}

/// The `as` parameter of a clause of `Accept`.
fn converts_to(clause: &str) -> Option<&str> {
    clause.split(';').find_map(|p| p.trim().strip_prefix("as="))
}

fn refuse(code: u16, message: &str) -> Response {
    json_response(code, &status(code, message))
}
