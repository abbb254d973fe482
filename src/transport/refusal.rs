//! Turns error replies into errors that say what to do.

use super::request::Request;
use crate::{
    error::{Error, ErrorKind, Refusal},
    redact,
};
use http::Method;
use kube::core::Status;
use std::time::Duration;

/// However long a server asks for, it is tried again after this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The plain-text replies of kcp and Kubernetes. Any other text may echo the request.
const KNOWN_TEXTS: &[&str] = &[
    "404 page not found",
    "Not available.",
    "Not found on this shard",
];

pub(super) fn from_reply(request: &Request, head: &http::response::Parts, body: &[u8]) -> Error {
    let code = head.status.as_u16();
    let retry_after = head.headers.get(http::header::RETRY_AFTER);
    let retry_after = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let error = match parse_status(body) {
        Some(status) => from_status(code, &status, retry_after, hides_message(request, code)),
        None => {
            let text = KNOWN_TEXTS
                .iter()
                .find(|text| text.as_bytes() == body.trim_ascii());
            let text = text
                .copied()
                .or(head.status.canonical_reason())
                .unwrap_or("no reason given");
            let status = Status {
                message: text.to_owned(),
                ..Status::default()
            };
            from_status(code, &status, retry_after, false)
        }
    };
    match code {
        401 => error.hint("check the kubeconfig's credentials, which may have expired or be for another server"),
        403 if request.on_shard_wildcard => error.hint(
            "wildcard requests need a shard's admin kubeconfig (in kcp's own, the context shard-base) or an APIExport endpoint, and the front proxy refuses them; \
             for one workspace or a plain Kubernetes cluster, use a single-cluster source",
        ),
        300..=399 => error.hint("redirects are not followed: use the server's own URL"),
        _ => error,
    }
}

/// Any JSON object parses as a `Status`, so its `kind` has to say that it is one.
fn parse_status(body: &[u8]) -> Option<Status> {
    let value: serde_json::Value = serde_json::from_slice(body).ok()?;
    (value["kind"] == "Status").then(|| serde_json::from_value(value).ok())?
}

/// Webhooks and validators may quote a Secret in any form, so no redaction is enough for one.
fn hides_message(request: &Request, code: u16) -> bool {
    let is_refused_read = request.method == Method::GET && matches!(code, 403 | 404 | 410);
    code == 401 || (request.about_secrets && !is_refused_read)
}

/// The error for an ERROR event in a watch.
pub(crate) fn from_watch_event(status: &Status, about_secrets: bool) -> Error {
    let code = if status.code == 0 { 500 } else { status.code };
    from_status(code, status, None, about_secrets)
}

fn from_status(code: u16, status: &Status, retry_after: Option<u64>, hide_message: bool) -> Error {
    let mut refusal = Refusal {
        code,
        reason: redact::server_message(&status.reason, ""),
        ..Refusal::default()
    };
    let mut retry_after = retry_after;
    let mut fields = Vec::new();
    if let Some(details) = &status.details {
        refusal.name = details.name.clone();
        refusal.group = details.group.clone();
        refusal.plural = details.kind.clone();
        refusal.causes = details
            .causes
            .iter()
            .map(|cause| cause.reason.clone())
            .collect();
        fields.extend(
            details
                .causes
                .iter()
                .map(|cause| format!("{} {}", cause.field, cause.reason)),
        );
        retry_after =
            retry_after.or(Some(details.retry_after_seconds.into()).filter(|seconds| *seconds > 0));
    }
    refusal.retry_after =
        retry_after.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));

    // Servers before 1.17 and some proxies give only the message.
    let too_large = refusal
        .causes
        .iter()
        .any(|cause| cause == "ResourceVersionTooLarge")
        || status.message.contains("Too large resource version");
    let kind = match code {
        401 => ErrorKind::Unauthorized,
        403 => ErrorKind::Forbidden,
        404 if refusal.name.is_empty() => ErrorKind::NotServed,
        404 => ErrorKind::NotFound,
        409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
        409 => ErrorKind::Conflict,
        410 => ErrorKind::Expired,
        500.. if too_large => ErrorKind::Expired,
        408 | 429 | 500.. => ErrorKind::Unavailable,
        300..=399 => ErrorKind::Config,
        _ => ErrorKind::Rejected,
    };
    let said = match hide_message {
        true => [status.reason.clone()]
            .into_iter()
            .chain(fields)
            .collect::<Vec<_>>()
            .join(", "),
        false => status.message.clone(),
    };
    let said = redact::server_message(&said, &refusal.name);
    Error::new(kind, format!("the server answered {code}: {said}")).with_refusal(refusal)
}
