//! Gives each error reply its `ErrorKind`, which decides on retries, and a message that says what to do.

use super::request::Request;
use crate::model::{
    ApiStatus, Error, ErrorKind,
    redact::{self, Redactor},
};
use http::Method;
use kube::core::Status;
use std::time::Duration;

/// However long a server asks for, it is tried again after this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// `credential` is the token or password that was sent, if it is known.
pub(super) fn from_reply(
    request: &Request,
    credential: Option<&str>,
    head: &http::response::Parts,
    body: &[u8],
) -> Error {
    let code = head.status.as_u16();
    let retry_after = head.headers.get(http::header::RETRY_AFTER);
    let retry_after = retry_after.and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let (sent, status) = (request.json(), parse_status(body));
    let redactor = redactor(request, &sent).credential(credential);
    let has_seen_no_secret =
        request.method == Method::GET && (status.is_none() || matches!(code, 403 | 404 | 410));
    // A 401 may quote the credential, and only a known one can be found in it.
    let may_quote_secret = (code == 401 && credential.is_none())
        || (request.is_about_secrets() && !has_seen_no_secret);
    let said = match &status {
        Some(status) => status_text(status, redactor, may_quote_secret),
        None => plain_text(body, &redactor, may_quote_secret).unwrap_or_default(),
    };
    let said = Some(said.trim()).filter(|said| !said.is_empty());
    let said = said
        .or(head.status.canonical_reason())
        .unwrap_or("no reason given");
    let status = status.unwrap_or_else(|| Status {
        message: said.to_owned(),
        ..Status::default()
    });
    let error = from_status(code, &status, retry_after, said);
    match code {
        401 => error.hint("check the kubeconfig's credentials, which may have expired or be for another server"),
        403 if request.on_shard_wildcard => error.hint(
            "wildcard requests need a shard's admin kubeconfig (in kcp's own, the context shard-base) or an APIExport endpoint, and the front proxy refuses them; \
             for one workspace or a plain Kubernetes cluster, use a single-cluster source",
        ),
        409 if status.message.starts_with("Apply failed") => error.hint(apply_advice(request, &status)),
        300..=399 => error.hint("redirects are not followed: use the server's own URL"),
        _ => error,
    }
}

fn apply_advice(request: &Request, status: &Status) -> &'static str {
    let is_own = |manager| status.message.contains(&format!("with {manager:?}"));
    if request.endpoint.export().is_some() && request.field_manager().is_some_and(is_own) {
        return "a virtual workspace records an apply as an update, so the next one conflicts with it: use force()";
    }
    "use force() to take those fields over, or leave them out"
}

fn redactor<'a>(request: &Request, sent: &'a serde_json::Value) -> Redactor<'a> {
    if request.is_about_secrets() {
        return Redactor::cautious().body(sent);
    }
    Redactor::default().body(sent)
}

/// What may be logged of a `Warning` header in the reply to `request`.
pub(super) fn warning_text(request: &Request, credential: Option<&str>, warning: &str) -> String {
    let warning = if request.is_about_secrets() {
        redact::secret_warning(warning)
    } else {
        warning
    };
    redactor(request, &request.json())
        .credential(credential)
        .warning(warning)
}

/// `None` for a web page, a document or bytes, which say less than the status code.
fn plain_text(body: &[u8], redactor: &Redactor, may_quote_secret: bool) -> Option<String> {
    let text = str::from_utf8(body).ok()?.trim();
    if text.starts_with(['<', '{', '[']) {
        return None;
    }
    if may_quote_secret {
        return Some(redactor.plain_text(&redact::secret_message(text)?));
    }
    Some(redactor.plain_text(text))
}

fn status_text<'a>(status: &'a Status, redactor: Redactor<'a>, may_quote_secret: bool) -> String {
    let details = status.details.as_ref();
    let redactor = redactor.name(details.map_or("", |details| &details.name));
    if !may_quote_secret {
        return redactor.message(&status.message);
    }
    redactor.message(&redact::secret_message(&status.message).unwrap_or_else(|| {
        let causes = details.iter().flat_map(|details| &details.causes);
        let causes = causes.map(|cause| format!(", {} {}", cause.field, cause.reason));
        status.reason.clone() + &causes.collect::<String>()
    }))
}

/// Any JSON object parses as a `Status`, so its `kind` has to say that it is one.
fn parse_status(body: &[u8]) -> Option<Status> {
    let value: serde_json::Value = serde_json::from_slice(body).ok()?;
    (value["kind"] == "Status").then(|| serde_json::from_value(value).ok())?
}

/// The error for an ERROR event in a watch, or another Status whose request is not at hand.
pub(crate) fn from_watch_event(status: &Status, about_secrets: bool) -> Error {
    let code = if status.code == 0 { 500 } else { status.code };
    from_status(
        code,
        status,
        None,
        &status_text(status, Redactor::cautious(), about_secrets),
    )
}

fn from_status(code: u16, status: &Status, retry_after: Option<u64>, said: &str) -> Error {
    let mut reply = ApiStatus {
        code,
        reason: redact::server_message(&status.reason, ""),
        lacks_binding: code == 403 && status.message.ends_with("no suitable binding found"),
        ..ApiStatus::default()
    };
    let mut retry_after = retry_after;
    if let Some(details) = &status.details {
        reply.name = details.name.clone();
        reply.group = details.group.clone();
        reply.plural = details.kind.clone();
        reply.causes = details
            .causes
            .iter()
            .map(|cause| cause.reason.clone())
            .collect();
        retry_after =
            retry_after.or(Some(details.retry_after_seconds.into()).filter(|seconds| *seconds > 0));
    }
    reply.retry_after =
        retry_after.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));

    // Servers before 1.17 and some proxies give only the message.
    let too_large = reply
        .causes
        .iter()
        .any(|cause| cause == "ResourceVersionTooLarge")
        || status.message.contains("Too large resource version");
    let kind = match code {
        401 => ErrorKind::Unauthorized,
        403 => ErrorKind::Forbidden,
        404 if reply.name.is_empty() => ErrorKind::NotServed,
        404 => ErrorKind::NotFound,
        409 if status.reason == "AlreadyExists" => ErrorKind::AlreadyExists,
        409 => ErrorKind::Conflict,
        410 => ErrorKind::Expired,
        500.. if too_large => ErrorKind::Expired,
        408 | 429 | 500.. => ErrorKind::Unavailable,
        300..=399 => ErrorKind::Config,
        _ => ErrorKind::Rejected,
    };
    Error::new(kind, format!("the server answered {code}: {said}")).with_api_status(reply)
}
