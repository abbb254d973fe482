//! A request's options and body, decoded.

use http::header::USER_AGENT;
use serde_json::Value;

use super::protobuf;
use super::request::{Request, Verb};
use crate::testing::api::body::FieldValidation;
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::DeleteOptions;
use crate::testing::api::list::ListOptions;
use crate::testing::api::selector::Selector;
use crate::testing::api::write::WriteOptions;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::Json;

pub(super) const APPLY: &str = "application/apply-patch+yaml";

fn number<T: std::str::FromStr>(request: &Request, name: &str) -> Result<Option<T>> {
    match request.parameter(name) {
        "" => Ok(None),
        text => text
            .parse()
            .map(Some)
            .map_err(|_| Error::new(400, format!("invalid {name}: {text:?}"))),
    }
}

fn unsupported(field: &str, value: &str) -> Error {
    let cause = Cause::new(
        "FieldValueNotSupported",
        field,
        format!("Unsupported value: {value:?}"),
    );
    Error::invalid("meta.k8s.io", "Options", "", &[cause])
}

fn dry_run(value: &str) -> Result<bool> {
    match value {
        "" => Ok(false),
        "All" => Ok(true),
        other => Err(unsupported("dryRun", other)),
    }
}

pub(super) fn list(request: &Request, collection: &Collection) -> Result<ListOptions> {
    let selector = Selector::parse(
        &collection.definition,
        request.parameter("labelSelector"),
        request.parameter("fieldSelector"),
    )?;
    Ok(ListOptions {
        selector: match &collection.forwarded {
            Some(forwarded) => selector.and(&forwarded.visible),
            None => selector,
        },
        resource_version: number(request, "resourceVersion")?,
        resource_version_match: request.parameter("resourceVersionMatch").into(),
        limit: number(request, "limit")?.filter(|&limit| limit > 0),
        continue_token: request.parameter("continue").into(),
        bookmarks: request.flag("allowWatchBookmarks") == Some(true),
        send_initial_events: request.flag("sendInitialEvents"),
        timeout_seconds: number(request, "timeoutSeconds")?.filter(|&seconds| seconds > 0),
    })
}

pub(super) fn write(request: &Request, status: bool) -> Result<WriteOptions> {
    let applying = request.media_type() == APPLY;
    if !applying && request.flag("force").is_some() {
        let cause = Cause::forbidden("force", "may not be specified for non-apply patch");
        return Err(Error::invalid("meta.k8s.io", "PatchOptions", "", &[cause]));
    }
    let manager = match (
        request.parameter("fieldManager"),
        request.header(USER_AGENT).split('/').next(),
    ) {
        ("", _) if applying => None,
        ("", Some("") | None) => Some("unknown"),
        ("", program) => program,
        (manager, _) => Some(manager),
    };
    Ok(WriteOptions {
        manager: manager.map(Into::into),
        validation: match request.parameter("fieldValidation") {
            "" | "Warn" => FieldValidation::Warn,
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            other => return Err(unsupported("fieldValidation", other)),
        },
        dry_run: dry_run(request.parameter("dryRun"))?,
        force: request.flag("force") == Some(true),
        status,
    })
}

/// From the body if there is one, and only else from the query.
pub(super) fn delete(request: &Request) -> Result<DeleteOptions> {
    if request.body.is_empty() {
        return Ok(DeleteOptions {
            propagation: Some(request.parameter("propagationPolicy").to_owned())
                .filter(|p| !p.is_empty()),
            dry_run: dry_run(request.parameter("dryRun"))?,
            ..DeleteOptions::default()
        });
    }
    let options = object(request)?;
    let text = |value: &Value| value.as_str().map(String::from);
    let legacy = options["orphanDependents"]
        .as_bool()
        .map(|orphan| if orphan { "Orphan" } else { "Background" }.into());
    Ok(DeleteOptions {
        uid: text(&options["preconditions"]["uid"]),
        resource_version: text(&options["preconditions"]["resourceVersion"]),
        propagation: text(&options["propagationPolicy"]).or(legacy),
        dry_run: dry_run(options["dryRun"][0].text())?,
    })
}

pub(super) fn object(request: &Request) -> Result<Value> {
    match request.media_type() {
        "" | "application/json" => body(request),
        "application/vnd.kubernetes.protobuf" if request.verb == Verb::Create => {
            protobuf::decode(&request.body).ok_or_else(|| unknown_format("application/json"))
        }
        _ => Err(unknown_format("application/json")),
    }
}

pub(super) fn body(request: &Request) -> Result<Value> {
    serde_json::from_slice(&request.body)
        .map_err(|error| Error::new(400, format!("the body is not JSON: {error}")))
}

pub(super) fn unknown_format(accepted: &str) -> Error {
    Error::new(
        415,
        format!(
            "the body of the request was in an unknown format - accepted media types include: {accepted}"
        ),
    )
}
