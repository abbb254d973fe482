//! The server's refusals, as a Kubernetes `Status` or as plain text.

use serde_json::{Value, json};

/// The result of a call to the embedded server.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal by the embedded server: what the same request would have got over HTTP.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Error {
    code: u16,
    reason: String,
    message: String,
    details: Option<Box<Value>>,
    plain_text: bool,
}

/// One reason why an object is invalid.
pub(crate) struct Cause {
    pub(crate) reason: &'static str,
    pub(crate) field: String,
    pub(crate) message: String,
}

impl Cause {
    pub(crate) fn invalid(field: &str, why: &str) -> Self {
        Self::new("FieldValueInvalid", field, format!("Invalid value: {why}"))
    }

    pub(crate) fn required(field: &str) -> Self {
        Self::new("FieldValueRequired", field, "Required value")
    }

    pub(crate) fn forbidden(field: &str, why: &str) -> Self {
        Self::new("FieldValueForbidden", field, format!("Forbidden: {why}"))
    }

    pub(crate) fn new(reason: &'static str, field: &str, message: impl Into<String>) -> Self {
        Self {
            reason,
            field: field.into(),
            message: message.into(),
        }
    }
}

impl Error {
    /// The HTTP status code.
    pub fn code(&self) -> u16 {
        self.code
    }

    /// The `Status` reason, such as `NotFound` or `Conflict`.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Whether the object or its resource does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    /// A `Status` with the usual reason for `code`.
    pub(crate) fn new(code: u16, message: impl Into<String>) -> Self {
        let reason = match code {
            400 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            406 => "NotAcceptable",
            409 => "Conflict",
            410 => "Expired",
            413 => "RequestEntityTooLarge",
            415 => "UnsupportedMediaType",
            422 => "Invalid",
            429 => "TooManyRequests",
            500 => "InternalError",
            503 => "ServiceUnavailable",
            504 => "Timeout",
            _ => "",
        };
        Self {
            code,
            reason: reason.into(),
            message: message.into(),
            details: None,
            plain_text: false,
        }
    }

    pub(crate) fn text(code: u16, message: impl Into<String>) -> Self {
        Self {
            plain_text: true,
            ..Self::new(code, message)
        }
    }

    pub(crate) fn with_reason(self, reason: &str) -> Self {
        Self {
            reason: reason.into(),
            ..self
        }
    }

    pub(crate) fn with_message(self, message: &str) -> Self {
        Self {
            message: message.into(),
            ..self
        }
    }

    pub(crate) fn with_details(self, details: Value) -> Self {
        Self {
            details: Some(Box::new(details)),
            ..self
        }
    }

    pub(crate) fn with_retry_after(mut self, seconds: u32) -> Self {
        let details = self.details.get_or_insert_with(|| Box::new(json!({})));
        details["retryAfterSeconds"] = seconds.into();
        self
    }

    /// Names the object in `details`; `kind` is a plural, except in 422 replies.
    pub(crate) fn about(self, group: &str, kind: &str, name: &str) -> Self {
        self.with_details(details(group, kind, name))
    }

    pub(crate) fn page_not_found() -> Self {
        Self::text(404, "404 page not found")
    }

    pub(crate) fn no_such_resource() -> Self {
        Self::new(404, "the server could not find the requested resource").with_details(json!({}))
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::new(
            405,
            "the server does not allow this method on the requested resource",
        )
        .with_details(json!({}))
    }

    pub(crate) fn not_found(group: &str, plural: &str, name: &str) -> Self {
        Self::new(
            404,
            format!("{} {name:?} not found", qualified(plural, group)),
        )
        .about(group, plural, name)
    }

    pub(crate) fn conflict(group: &str, plural: &str, name: &str, why: &str) -> Self {
        let resource = qualified(plural, group);
        Self::new(
            409,
            format!("Operation cannot be fulfilled on {resource} {name:?}: {why}"),
        )
        .about(group, plural, name)
    }

    pub(crate) fn forbidden(group: &str, plural: &str, name: &str, why: &str) -> Self {
        let message = match (qualified(plural, group).as_str(), name) {
            ("", _) => format!("forbidden: {why}"),
            (resource, "") => format!("{resource} is forbidden: {why}"),
            (resource, name) => format!("{resource} {name:?} is forbidden: {why}"),
        };
        Self::new(403, message).about(group, plural, name)
    }

    pub(crate) fn invalid(group: &str, kind: &str, name: &str, causes: &[Cause]) -> Self {
        let all: Vec<_> = causes
            .iter()
            .map(|c| format!("{}: {}", c.field, c.message))
            .collect();
        let message = format!(
            "{} {name:?} is invalid: {}",
            qualified(kind, group),
            all.join(", ")
        );
        Self::new(422, message)
            .about(group, kind, name)
            .with_causes(causes)
    }

    pub(crate) fn with_causes(mut self, causes: &[Cause]) -> Self {
        let details = self.details.get_or_insert_with(|| Box::new(json!({})));
        let cause = |c: &Cause| match c.field.as_str() {
            "" => json!({"reason": c.reason, "message": c.message}),
            field => json!({"reason": c.reason, "message": c.message, "field": field}),
        };
        details["causes"] = causes.iter().map(cause).collect();
        self
    }

    pub(crate) fn too_large_resource_version(asked: u64, current: u64) -> Self {
        Self::new(
            504,
            format!("Timeout: Too large resource version: {asked}, current: {current}"),
        )
        .with_causes(&[Cause::new(
            "ResourceVersionTooLarge",
            "",
            "Too large resource version",
        )])
        .with_retry_after(1)
    }

    pub(crate) fn expired_continue() -> Self {
        Self::new(
            410,
            "The provided continue parameter is too old to display a consistent list result.",
        )
    }

    pub(crate) fn retry_after(&self) -> Option<u64> {
        self.details.as_ref()?["retryAfterSeconds"].as_u64()
    }

    /// The body, for refusals that are sent as `text/plain`.
    pub(crate) fn plain_text(&self) -> Option<&str> {
        self.plain_text.then_some(&self.message)
    }

    pub(crate) fn to_status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        if !self.reason.is_empty() {
            status["reason"] = self.reason.as_str().into();
        }
        if let Some(details) = &self.details {
            status["details"] = (**details).clone();
        }
        status
    }
}

/// The `details` of a `Status`, without the empty fields.
pub(crate) fn details(group: &str, kind: &str, name: &str) -> Value {
    let fields = [("name", name), ("group", group), ("kind", kind)];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

/// `widgets.example.io`, or `configmaps` for the core group.
pub(crate) fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() {
        name.into()
    } else {
        format!("{name}.{group}")
    }
}
