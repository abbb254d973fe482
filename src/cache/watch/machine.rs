//! The states of a reflector, and the one function that leads from each to the next. No I/O.

use crate::{
    model::{ClusterScope, EndpointKind, Error, ErrorKind, Resource},
    wire::list::is_built_in,
};
use std::time::Duration;

/// A watch counts as working once it has been open for this long.
pub(super) const MIN_HEALTHY_WATCH: Duration = Duration::from_millis(500);
/// After this many streams in a row that got nowhere, the server may be unable to send the next
/// event. Only a list gets past it.
const MAX_EMPTY_STREAMS: u8 = 3;

/// What a reflector does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Reads a streaming list. Goes on to `Watch`, or to `List` if the server cannot stream.
    Stream { cause: Cause, empty_streams: u8 },
    /// Reads an ordinary list. Goes on to `Watch`.
    List(Cause),
    /// Follows one watch to its end. Goes on to the next watch, or back to a list.
    Watch { start: Start, empty_streams: u8 },
    /// Finds out why the API is not served. Goes on to a list.
    CheckApi,
    /// Lists a claimed resource that nobody has bound, whose watch would stay silent for ever.
    /// Goes on to `Watch` once it is served.
    Poll,
}

/// Why a list is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Start,
    /// Nothing is wrong, but the watch cannot be resumed.
    Relist,
    /// The last list failed, or the API was not served.
    Retry,
    /// The watch failed, and a list that works does not prove that the next one will.
    WatchFailed,
}

/// What a watch starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    List,
    LastWatch,
    /// The last watch told nothing or could not connect, so the server may have been restored to
    /// a state before our resourceVersion.
    LastWatchUnverified,
}

/// When a list is streamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Streaming {
    Never,
    /// Only when the API was just served: a virtual workspace streams silence instead of a 404.
    ForRelists,
    UnlessFailing,
    /// After failures too, since a shard's wildcard metadata has no pages to fall back on.
    Always,
    /// As `Always`, and with no ordinary list unless the server cannot stream: one of built-ins
    /// can crash kcp.
    Only,
}

impl Streaming {
    pub(super) fn of(scope: &ClusterScope, resource: &Resource, is_metadata: bool) -> Self {
        if scope.endpoint.kind() == EndpointKind::Export {
            Self::ForRelists
        } else if !(scope.is_shard_wildcard() && is_metadata) {
            Self::UnlessFailing
        } else if is_built_in(resource) {
            Self::Only
        } else {
            Self::Always
        }
    }
}

/// How a phase ended.
#[derive(Debug)]
pub(super) enum PhaseEnd {
    Listed,
    /// The server accepted a streaming list, and then went silent or sent an internal error.
    Unfinished(Error),
    /// The server ended the watch, or the connection broke.
    Closed {
        lasted: Duration,
        /// Whether that was long enough to expect a bookmark.
        was_long: bool,
        advanced: bool,
    },
    /// The cluster filter, the store or a change of encoding asks for a new list.
    NeedsList,
    Failed {
        error: Error,
        /// Whether the resourceVersion moved before the failure.
        advanced: bool,
    },
    /// The API is not served, or at another version now.
    NotServed,
    /// It is a claimed resource that nobody has bound, so there are no objects.
    Unbound,
}

impl From<Error> for PhaseEnd {
    fn from(error: Error) -> Self {
        Self::Failed {
            error,
            advanced: false,
        }
    }
}

/// The pause before the next phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delay {
    None,
    /// The first step of the backoff.
    Shortest,
    /// Its next step, which is the first again after a healthy watch.
    Backoff,
    /// The backoff, less the time that the watch lasted.
    AfterWatch(Duration),
}

/// What becomes of the informer's [`State`](super::State).
#[derive(Clone, Debug)]
pub(super) enum StateChange {
    Unchanged,
    Syncing,
    Synced,
    Failing(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Machine {
    pub(super) phase: Phase,
    streaming: Streaming,
}

type Transition = (Machine, Delay, StateChange);

impl Machine {
    pub(super) fn new(streaming: Streaming) -> Self {
        let phase = Phase::List(Cause::Start);
        Self { phase, streaming }.list(Cause::Start)
    }

    pub(super) fn next(self, outcome: &PhaseEnd) -> Transition {
        use {Phase::*, PhaseEnd::*};
        let first_watch = self.watch(Start::List, 0);
        match (self.phase, outcome) {
            (Stream { cause, .. } | List(cause), Listed) if cause == Cause::WatchFailed => {
                (first_watch, Delay::None, StateChange::Unchanged)
            }
            (_, Listed) => (first_watch, Delay::None, StateChange::Synced),
            (_, NeedsList) => (
                self.list(Cause::Relist),
                Delay::Shortest,
                StateChange::Syncing,
            ),
            (_, NotServed) => (
                self.list(Cause::Retry),
                Delay::Backoff,
                StateChange::Unchanged,
            ),
            (_, Unbound) => (self.to(Poll), Delay::Backoff, StateChange::Synced),

            // Still no resourceVersion. A 404 may also mean that the claim has been dropped.
            (Poll, Failed { error, .. })
                if is_not_served(error) && error.status_code().is_none() =>
            {
                (self, Delay::Backoff, StateChange::Unchanged)
            }
            (_, Failed { error, .. }) if is_not_served(error) => {
                (self.to(CheckApi), Delay::None, StateChange::Unchanged)
            }
            (
                Stream {
                    cause,
                    empty_streams,
                },
                Unfinished(error),
            ) => self.after_unfinished_stream(cause, empty_streams + 1, error),
            (Stream { cause, .. }, Failed { error, .. }) => self.after_failed_stream(cause, error),
            (
                Watch {
                    start,
                    empty_streams,
                },
                Failed { error, advanced },
            ) => self.after_failed_watch(start, empty_streams, error, *advanced),
            (
                Watch { empty_streams, .. },
                &Closed {
                    lasted,
                    was_long,
                    advanced,
                },
            ) => {
                let start = if was_long && !advanced {
                    Start::LastWatchUnverified
                } else {
                    Start::LastWatch
                };
                let worked = advanced || lasted >= MIN_HEALTHY_WATCH;
                let empty_streams = if worked { 0 } else { empty_streams + 1 };
                if empty_streams < MAX_EMPTY_STREAMS {
                    let delay = Delay::AfterWatch(lasted);
                    return (
                        self.watch(start, empty_streams),
                        delay,
                        StateChange::Unchanged,
                    );
                }
                let why = "the server closes each watch at once";
                self.retry(Cause::WatchFailed, &Error::new(ErrorKind::Unavailable, why))
            }
            (List(cause), Failed { error, .. }) => self.retry(cause, error),
            (_, Failed { error, .. } | Unfinished(error)) => self.retry(Cause::Retry, error),
            (_, Closed { .. }) => (
                self.list(Cause::Relist),
                Delay::Backoff,
                StateChange::Syncing,
            ),
        }
    }

    fn after_unfinished_stream(self, cause: Cause, empty_streams: u8, error: &Error) -> Transition {
        if self.streaming != Streaming::Only {
            return self.without_streaming().fall_back(cause);
        }
        // The server may just be busy, so the next list is streamed again in any case.
        if empty_streams == MAX_EMPTY_STREAMS {
            return self.fall_back(cause);
        }
        let again = self.to(Phase::Stream {
            cause,
            empty_streams,
        });
        (again, Delay::Backoff, StateChange::Failing(error.clone()))
    }

    fn after_failed_stream(self, cause: Cause, error: &Error) -> Transition {
        // A watch cache that cannot catch up also names a time, but a list does not depend on it.
        let is_throttled = error.retry_after().is_some() && error.kind() != ErrorKind::Expired;
        if matches!(error.status_code(), Some(400 | 405 | 422)) {
            self.without_streaming().fall_back(cause)
        } else if self.streaming == Streaming::Only
            || is_throttled
            || error.kind() == ErrorKind::LimitExceeded
        {
            self.retry(cause, error)
        } else {
            self.fall_back(cause)
        }
    }

    fn after_failed_watch(
        self,
        start: Start,
        empty_streams: u8,
        error: &Error,
        advanced: bool,
    ) -> Transition {
        use ErrorKind::Expired;
        let empty_streams = match error.status_code() {
            _ if advanced => 0,
            Some(500) => empty_streams + 1,
            _ => empty_streams,
        };
        let may_be_restored = error.status_code().is_none() || start == Start::LastWatchUnverified;
        let next_start = if may_be_restored && !advanced {
            Start::LastWatchUnverified
        } else {
            Start::LastWatch
        };
        match error.kind() {
            Expired if start == Start::List => (
                self.list(Cause::Relist),
                Delay::Backoff,
                StateChange::Syncing,
            ),
            // A 410 on resuming. Any pause that was due came before that watch.
            Expired => (
                self.list(Cause::Relist),
                Delay::Shortest,
                StateChange::Syncing,
            ),
            _ if !error.kind().retry().watch || empty_streams == MAX_EMPTY_STREAMS => {
                self.retry(Cause::WatchFailed, error)
            }
            _ => {
                let resumed = self.watch(next_start, empty_streams);
                (resumed, Delay::Backoff, StateChange::Failing(error.clone()))
            }
        }
    }

    fn retry(self, cause: Cause, error: &Error) -> Transition {
        let cause = match cause {
            Cause::WatchFailed => cause,
            _ => Cause::Retry,
        };
        (
            self.list(cause),
            Delay::Backoff,
            StateChange::Failing(error.clone()),
        )
    }

    fn fall_back(self, cause: Cause) -> Transition {
        (
            self.to(Phase::List(cause)),
            Delay::None,
            StateChange::Unchanged,
        )
    }

    fn list(self, cause: Cause) -> Self {
        let streams = match self.streaming {
            Streaming::Never => false,
            Streaming::ForRelists => cause == Cause::Relist,
            Streaming::UnlessFailing => matches!(cause, Cause::Start | Cause::Relist),
            Streaming::Always | Streaming::Only => true,
        };
        if streams {
            self.to(Phase::Stream {
                cause,
                empty_streams: 0,
            })
        } else {
            self.to(Phase::List(cause))
        }
    }

    fn watch(self, start: Start, empty_streams: u8) -> Self {
        self.to(Phase::Watch {
            start,
            empty_streams,
        })
    }

    fn to(self, phase: Phase) -> Self {
        Self { phase, ..self }
    }

    fn without_streaming(mut self) -> Self {
        self.streaming = Streaming::Never;
        self
    }
}

fn is_not_served(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NotServed | ErrorKind::NotFound)
}

#[cfg(test)]
mod tests {
    use super::{
        Cause::{Relist, Retry, WatchFailed},
        Phase::*,
        Streaming::*,
        *,
    };
    use crate::wire::{list::no_resource_version, transport::from_watch_event};

    fn status(code: u16) -> Error {
        let status = kube::core::Status {
            code,
            ..Default::default()
        };
        from_watch_event(&status, false)
    }

    fn failed(code: u16) -> PhaseEnd {
        status(code).into()
    }

    fn closed(seconds: u64, advanced: bool) -> PhaseEnd {
        PhaseEnd::Closed {
            lasted: Duration::from_secs(seconds),
            was_long: seconds >= 30,
            advanced,
        }
    }

    #[test]
    fn each_outcome_leads_to_the_right_phase_delay_and_state() {
        use Delay::{Backoff, None as Now, Shortest};
        use Start::{LastWatch as Last, LastWatchUnverified as Unverified};
        let stream = |cause, empty_streams| Stream {
            cause,
            empty_streams,
        };
        let watch = |start, empty_streams| Watch {
            start,
            empty_streams,
        };
        let after = |seconds| Delay::AfterWatch(Duration::from_secs(seconds));
        let unreachable = || PhaseEnd::from(Error::new(ErrorKind::Unavailable, "refused"));
        let unfinished = || PhaseEnd::Unfinished(status(500));
        let (first, start) = (watch(Start::List, 0), Cause::Start);
        #[rustfmt::skip]
        let table = [
            (Always, stream(start, 0), PhaseEnd::Listed, first, Now, "Synced"),
            (Always, List(WatchFailed), PhaseEnd::Listed, first, Now, "Unchanged"),
            (Always, stream(start, 0), failed(503), List(start), Now, "Unchanged"),
            (Always, stream(Retry, 0), failed(404), CheckApi, Now, "Unchanged"),
            (Always, List(start), failed(503), stream(Retry, 0), Backoff, "Failing"),
            (Always, List(WatchFailed), failed(503), stream(WatchFailed, 0), Backoff, "Failing"),
            (UnlessFailing, List(start), failed(503), List(Retry), Backoff, "Failing"),
            (Only, stream(start, 0), failed(503), stream(Retry, 0), Backoff, "Failing"),
            (Only, stream(start, 0), failed(500), stream(Retry, 0), Backoff, "Failing"),
            (Only, stream(start, 0), failed(422), List(start), Now, "Unchanged"),
            (Only, stream(start, 0), unfinished(), stream(start, 1), Backoff, "Failing"),
            (Only, stream(start, 2), unfinished(), List(start), Now, "Unchanged"),
            (Always, stream(start, 0), unfinished(), List(start), Now, "Unchanged"),
            (Never, first, closed(5, false), watch(Last, 0), after(5), "Unchanged"),
            (Never, first, closed(60, false), watch(Unverified, 0), after(60), "Unchanged"),
            (Never, watch(Last, 2), closed(0, true), watch(Last, 0), after(0), "Unchanged"),
            (Never, watch(Last, 1), closed(0, false), watch(Last, 2), after(0), "Unchanged"),
            (Never, watch(Last, 2), closed(0, false), List(WatchFailed), Backoff, "Failing"),
            (Never, watch(Last, 2), failed(500), List(WatchFailed), Backoff, "Failing"),
            (Never, watch(Last, 2), failed(503), watch(Last, 2), Backoff, "Failing"),
            (Never, first, unreachable(), watch(Unverified, 0), Backoff, "Failing"),
            (Never, watch(Unverified, 0), failed(403), watch(Unverified, 0), Backoff, "Failing"),
            (Never, first, failed(405), List(WatchFailed), Backoff, "Failing"),
            (Never, first, failed(410), List(Relist), Backoff, "Syncing"),
            (Never, watch(Unverified, 0), failed(410), List(Relist), Shortest, "Syncing"),
            (ForRelists, first, PhaseEnd::NeedsList, stream(Relist, 0), Shortest, "Syncing"),
            (ForRelists, first, failed(404), CheckApi, Now, "Unchanged"),
            (ForRelists, CheckApi, PhaseEnd::NotServed, List(Retry), Backoff, "Unchanged"),
            (ForRelists, CheckApi, PhaseEnd::Unbound, Poll, Backoff, "Synced"),
            (ForRelists, Poll, no_resource_version().into(), Poll, Backoff, "Unchanged"),
            (ForRelists, Poll, failed(404), CheckApi, Now, "Unchanged"),
            (ForRelists, Poll, failed(503), List(Retry), Backoff, "Failing"),
            (ForRelists, Poll, PhaseEnd::Listed, first, Now, "Synced"),
        ];
        for (streaming, phase, outcome, next, delay, change_state) in table {
            let got = Machine { phase, streaming }.next(&outcome);
            let row = format!("{streaming:?}, {phase:?}, {outcome:?}: {got:?}");
            assert_eq!((got.0.phase, got.1), (next, delay), "{row}");
            assert!(format!("{:?}", got.2).starts_with(change_state), "{row}");
        }
    }

    #[test]
    fn only_a_refusal_ends_the_streaming_of_built_ins() {
        let streaming_after =
            |streaming, outcome| Machine::new(streaming).next(&outcome).0.streaming;
        assert_eq!(streaming_after(Only, failed(422)), Never);
        assert_eq!(
            streaming_after(Only, PhaseEnd::Unfinished(status(500))),
            Only
        );
        assert_eq!(
            streaming_after(Always, PhaseEnd::Unfinished(status(500))),
            Never
        );
    }
}
