//! Discovery under `/clusters/*`: one workspace's documents, cut down to what is served there.

use axum::response::Response;
use http::request::Parts;
use serde_json::Value;

use super::resource::{BUILT_INS, SYSTEM_CRDS, page_not_found};
use super::workspace::{Workspace, empty_version};
use crate::support::wire::{hang_up, json_response, text};

fn resources() -> impl Iterator<Item = (&'static str, &'static str)> {
    let built_ins = BUILT_INS.iter().map(|&(group, plural, ..)| (group, plural));
    built_ins.chain(SYSTEM_CRDS.iter().copied())
}

/// `group` is the one in the URL, or `""`.
pub async fn answer(workspace: &Workspace, parts: &Parts, group: &str) -> Response {
    let is_served = |group: &str| resources().any(|(served, _)| served == group);
    let Ok(reply) = workspace.read(parts).await else {
        return hang_up();
    };
    if reply.status == 404 || !is_served(group) {
        let empty = empty_version(parts.uri.path());
        return empty.map_or_else(page_not_found, |empty| json_response(200, &empty));
    }
    let mut document = reply.json();
    if let Some(Value::Array(groups)) = document.get_mut("groups") {
        groups.retain(|group| is_served(text(&group["name"])));
    }
    if let Some(Value::Array(listed)) = document.get_mut("resources") {
        listed.retain(|resource| {
            let plural = text(&resource["name"]).split('/').next();
            resources().any(|served| served == (group, plural.unwrap_or_default()))
        });
    }
    json_response(reply.status, &document)
}
