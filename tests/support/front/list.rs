//! Wildcard lists.

use std::io;

use axum::response::Response;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::storage::Storage;
use super::view::View;
use crate::support::wire::{json_response, parameter, status};

/// Answers a list that arrived when etcd was at the revision `now`.
pub async fn answer(storage: &Storage, view: &View, query: &str, now: u64) -> io::Result<Response> {
    let wanted = parameter(query, "resourceVersion").parse().unwrap_or(0);
    if wanted > now {
        let message = format!("Timeout: Too large resource version: {wanted}, current: {now}");
        let mut status = status(504, &message);
        let cause =
            json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
        status["details"] = json!({"causes": [cause], "retryAfterSeconds": 1});
        return Ok(json_response(504, &status));
    }
    let limit = parameter(query, "limit").parse().unwrap_or(0);
    let exact = match &*parameter(query, "resourceVersionMatch") {
        "" => limit > 0,
        rule => rule == "Exact",
    };
    let position = match &*parameter(query, "continue") {
        "" if exact && wanted > 0 => Some((wanted, String::new())),
        "" => Some((now, String::new())),
        token => decode(token).filter(|_| wanted == 0),
    };
    let Some((revision, from)) = position else {
        return Ok(json_response(400, &status(400, "invalid continue token")));
    };

    let (items, next) = storage.page(view, revision, &from, limit).await?;
    let (api_version, kind) = view.type_meta();
    let mut list = json!({
        "apiVersion": api_version, "kind": format!("{kind}List"),
        "metadata": {"resourceVersion": revision.to_string()},
    });
    list["items"] = items.into();
    if let Some(key) = next {
        let token = BASE64_URL_SAFE_NO_PAD.encode(json!([revision, key]).to_string());
        list["metadata"]["continue"] = token.into();
    }
    Ok(json_response(200, &list))
}

fn decode(token: &str) -> Option<(u64, String)> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}
