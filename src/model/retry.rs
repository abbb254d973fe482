//! Which failures are worth another try, and by whom. The kind of an HTTP status is chosen in
//! `wire/transport/status.rs`, and the number of attempts in `wire/transport/retry.rs`.

use super::error::ErrorKind::{self, *};

pub(crate) struct Retry {
    /// The transport sends the same request again, if that is safe.
    pub(crate) request: bool,
    /// The caller's same call may succeed later: [`is_retryable`](crate::Error::is_retryable).
    pub(crate) call: bool,
    /// A waiter takes it for "not yet".
    pub(crate) wait: bool,
    /// A reflector resumes its watch. Otherwise it lists again, or looks for the API.
    pub(crate) watch: bool,
}

impl ErrorKind {
    #[rustfmt::skip]
    pub(crate) fn retry(self) -> Retry {
        let (request, call, wait, watch) = match self {
            Unavailable                        => (true,  true,  true,  true),
            Timeout | Uncertain                => (false, true,  true,  true),
            NotServed | NotFound | Expired     => (false, true,  true,  false),
            // For a waiter it means another field manager, which will not let go by itself.
            Conflict                           => (false, true,  false, true),
            VersionNotServed                   => (false, false, true,  true),
            Decode | LimitExceeded | Rejected  => (false, false, false, false),
            Unauthorized | Forbidden | Config
            | InvalidInput | AlreadyExists
            | Callback                         => (false, false, false, true),
        };
        Retry { request, call, wait, watch }
    }
}
