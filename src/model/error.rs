//! The one error type.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error of a caller's own code, such as an edit or a reconciler.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, named for what the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, selector or body was refused before anything was sent.
    InvalidInput,
    /// The kubeconfig, the credentials or the source cannot work as given.
    Config,
    /// The server did not accept the credentials (401).
    Unauthorized,
    /// The caller lacks the rights (403).
    Forbidden,
    /// The workspace does not serve the resource or subresource.
    NotServed,
    /// The workspace serves the resource, but at no version that the caller can handle.
    VersionNotServed,
    /// Something that the request depends on is missing, such as its namespace or workspace.
    NotFound,
    /// An object of that name exists already.
    AlreadyExists,
    /// Other writers kept winning, or another field manager owns an applied field.
    Conflict,
    /// The server refused the request as it stands (400, 405, 413, 415, 422).
    Rejected,
    /// A resourceVersion or continue token is no longer, or not yet, valid.
    Expired,
    /// The server is unreachable, overloaded or failing.
    Unavailable,
    /// The deadline passed.
    Timeout,
    /// A write's reply was lost, and repeating it could apply it twice. Read the object again.
    Uncertain,
    /// A reply or an object in it could not be decoded.
    Decode,
    /// A reply went past one of the [`Limits`](crate::Limits).
    LimitExceeded,
    /// The caller's own edit, check or hook failed. [`source`](std::error::Error::source) has it.
    Callback,
}

/// A failure, with what was attempted, why it failed and, where known, what to do.
///
/// It is cheap to clone, and never holds credentials or object bodies: the values that the server
/// quotes of an object are cut from its message, while names, fields, patterns and reasons stay.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
/// # let workspace = kcp.client()?.workspace("root")?;
/// let secret = serde_json::json!({"apiVersion": "v1", "kind": "Secret",
///     "metadata": {"namespace": "missing", "name": "login"}});
/// let error = workspace.create("secrets", &secret).await.unwrap_err();
/// assert_eq!(error.reason(), Some("NotFound"));
/// assert!(error.to_string().contains(r#"namespaces "missing" not found"#));
/// # Ok(()) }
/// ```
///
/// # What a message shows
///
/// An error keeps the server's names, fields, patterns and reasons, and the text of a reply that is
/// no Status, up to 1,000 bytes. The object's values and the client's credentials become
/// `[redacted]`. For a Secret, only the API server's own sentences are kept, because a webhook may
/// quote the data in any form. `?` turns a `kube::Error` into an `Error` by that stricter rule.
///
/// Where the client has seen a workspace's path, a failed request there says `workspace <name>
/// (<path>)`. Each distinct `Warning` header is logged once at the level WARN; a client remembers
/// the latest 1,024.
///
/// kcp gives one answer for several causes, so the error adds the cause:
///
/// | Answer | What the error adds |
/// | --- | --- |
/// | 403 from an export's virtual workspace | Whether the user lacks a rule for `apiexports/content`, the claim is rejected or lacks the verb, or the workspace has no binding to this export, as with an object of another export with the same identity. Finding out takes one or two reads of APIBindings |
/// | 409 to a second apply through a virtual workspace | To use `force()` |
/// | A resource without a group is not served | "did you mean", from discovery, and for a shard's wildcard also from its first 200 CRDs and bindings |
/// | 504, 500 or a closed connection for a wildcard | That one inactive workspace on the shard may be the cause |
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    kind: ErrorKind,
    message: String,
    reply: Option<ApiStatus>,
    after_lost_reply: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The parts of a server's error reply that decide what to do next.
#[derive(Clone, Debug, Default)]
pub(crate) struct ApiStatus {
    pub(crate) code: u16,
    /// The `reason` of a Status; empty for any other reply.
    pub(crate) reason: String,
    pub(crate) retry_after: Option<Duration>,
    /// `details.name`, `details.group` and `details.kind` (a plural) of a Status.
    pub(crate) name: String,
    pub(crate) group: String,
    pub(crate) plural: String,
    /// The `reason` of each of `details.causes`.
    pub(crate) causes: Vec<String>,
    /// Whether kcp's admission refused a write through an export that the workspace has not bound.
    pub(crate) lacks_binding: bool,
}

impl Error {
    /// An error of the caller's own finding, for code that reports next to this crate's errors.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Inner {
            kind,
            message,
            reply: None,
            after_lost_reply: false,
            source: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn decode(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Decode, message)
    }

    /// Wraps a failure of the caller's own code, as [`ErrorKind::Callback`]. One of our errors
    /// passes through unchanged.
    pub fn callback(error: impl Into<BoxError>) -> Self {
        match error.into().downcast::<Self>() {
            Ok(ours) => *ours,
            Err(theirs) => Self::new(ErrorKind::Callback, theirs.to_string()).with_source(theirs),
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The HTTP status, if the server answered.
    pub fn status_code(&self) -> Option<u16> {
        self.api_status().map(|reply| reply.code)
    }

    /// The `reason` of the server's Status, such as `Invalid` or `AlreadyExists`, if it gave one.
    pub fn reason(&self) -> Option<&str> {
        Some(self.api_status()?.reason.as_str()).filter(|reason| !reason.is_empty())
    }

    /// How long the server asked callers to stay away.
    pub fn retry_after(&self) -> Option<Duration> {
        self.api_status()?.retry_after
    }

    /// Whether the same call may succeed later without anybody changing code, rights or settings.
    ///
    /// After [`ErrorKind::Uncertain`], decide again from the object's current state.
    pub fn is_retryable(&self) -> bool {
        self.kind().retry().call
    }

    /// Whether a write may have been carried out although it failed: an attempt's reply was lost,
    /// or was a server error. That is always so for [`ErrorKind::Uncertain`].
    pub fn may_have_taken_effect(&self) -> bool {
        self.0.after_lost_reply || self.kind() == ErrorKind::Uncertain
    }

    /// Notes, once, that the write may have taken effect.
    pub(crate) fn after_lost_reply(self) -> Self {
        if self.0.after_lost_reply {
            return self;
        }
        self.edit(|inner| inner.after_lost_reply = true)
            .hint("the write may have taken effect")
    }

    pub(crate) fn api_status(&self) -> Option<&ApiStatus> {
        self.0.reply.as_ref()
    }

    fn edit(mut self, edit: impl FnOnce(&mut Inner)) -> Self {
        edit(Arc::make_mut(&mut self.0));
        self
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        self.edit(|inner| inner.kind = kind)
    }

    pub(crate) fn with_api_status(self, reply: ApiStatus) -> Self {
        self.edit(|inner| inner.reply = Some(reply))
    }

    pub(crate) fn with_source(self, source: impl Into<BoxError>) -> Self {
        self.edit(|inner| inner.source = Some(source.into().into()))
    }

    /// Puts what was being attempted before the message, and keeps everything else.
    #[must_use]
    pub fn context(self, attempt: impl fmt::Display) -> Self {
        self.edit(|inner| inner.message = format!("{attempt}: {}", inner.message))
    }

    /// Says what to do about it.
    pub(crate) fn hint(self, advice: impl fmt::Display) -> Self {
        self.edit(|inner| inner.message = format!("{}; {advice}", inner.message))
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Inner {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}
