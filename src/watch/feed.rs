//! Keeps one endpoint's part of a store true, whatever the server does.

use super::{
    gate::{Gate, Rule},
    inquiry::Inquiry,
    intake::Intake,
    pace::{PROBATION, Pace},
    presence,
    session::Session,
    settings::{Context, Spec},
    state::{Problems, Report, State},
    stream::broken,
};
use crate::{
    backoff,
    error::{Error, ErrorKind, Result},
    item::Item,
    list::{Encoding, Query},
    name::{EndpointKind, GroupKey, Resource, View},
    store::Cache,
    telemetry::count,
};
use bytes::Bytes;
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};

/// A view, with the permits for listing it that all informers of a client share.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    pub(crate) view: View,
    pub(crate) list_permits: Arc<Semaphore>,
}

pub(crate) struct Feed<T> {
    context: Context,
    lane: Lane,
    spec: Spec,
    intake: Intake<T>,
    relist: Arc<Notify>,
    report: Report,
    tell: Box<dyn Fn(Report) + Send + Sync>,
    session: Option<Session<T>>,
    /// The resource of the latest list, with its version.
    listed_as: Option<Resource>,
    encoding: Encoding,
    streaming: bool,
    /// While this holds, a list that works does not prove that the watch after it will.
    watch_is_failing: bool,
    pace: Pace,
    inquiry: Inquiry,
}

/// How a watch ended without an error.
enum End {
    Closed { lasted: Duration },
    NeedsList,
}

impl<T: Item> Feed<T> {
    pub(crate) fn new(
        context: Context,
        lane: Lane,
        spec: Spec,
        cache: Arc<Cache<T>>,
        rules: Vec<watch::Receiver<Rule>>,
        tell: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        let (options, endpoint) = (context.options, lane.view.endpoint.clone());
        Self {
            relist: cache.attach(&endpoint),
            intake: Intake {
                cache,
                endpoint,
                gate: Gate::new(rules),
                problems: Problems::default(),
            },
            report: Report::default(),
            tell: Box::new(tell),
            session: None,
            listed_as: None,
            encoding: match (T::FULL, options.protobuf) {
                (true, _) => Encoding::Full,
                (false, true) => Encoding::MetadataProtobuf,
                (false, false) => Encoding::MetadataJson,
            },
            streaming: options.streaming_lists,
            watch_is_failing: false,
            pace: Pace::new(&options),
            inquiry: Inquiry::new(),
            context,
            lane,
            spec,
        }
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self) {
        loop {
            let delay = match self.list_and_watch().await {
                Ok(delay) => delay,
                Err(error) => self.recover(error).await,
            };
            let next_round = backoff::after(delay);
            while timeout_at(next_round, self.intake.gate.changed())
                .await
                .is_ok()
            {
                if self.regate() {
                    self.session = None;
                }
            }
        }
    }

    /// Returns how long to wait before the next round.
    async fn list_and_watch(&mut self) -> Result<Duration> {
        use ErrorKind::*;
        let resumed = self.session.is_some();
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.list().await?,
        };
        let from = session.resource_version.clone();
        let mut ended = self.watch(&mut session, resumed).await;

        session.may_be_ahead = session.resource_version == from
            && match &ended {
                Ok(End::Closed { lasted }) => *lasted >= self.context.options.timeout / 4,
                Ok(End::NeedsList) => false,
                Err(error) => error.status_code().is_none() || session.may_be_ahead,
            };
        let is_stuck = match &ended {
            _ if session.resource_version != from => self.pace.note_watch(true),
            Ok(End::Closed { lasted }) => self.pace.note_watch(*lasted >= PROBATION),
            Err(error) if error.status_code() == Some(500) => self.pace.note_watch(false),
            _ => false,
        };
        let can_resume = match &ended {
            Ok(end) => matches!(end, End::Closed { .. }),
            Err(error) => !matches!(
                error.kind(),
                Expired | NotServed | NotFound | Decode | LimitExceeded | Rejected
            ),
        };
        if can_resume && !is_stuck {
            self.session = Some(session);
        } else {
            count!("kcp_kube_relists_total");
        }
        if is_stuck {
            ended = ended.and(Err(broken("the server closes each watch at once")));
        }
        match ended {
            Ok(End::Closed { lasted }) => Ok(self.pace.delay_after_watch(lasted)),
            Ok(End::NeedsList) => {
                self.set_state(State::Syncing);
                Ok(self.context.options.first_backoff)
            }
            Err(error) if error.kind() == Expired => {
                tracing::debug!(%error, "listing again");
                self.set_state(State::Syncing);
                Ok(self.pace.delay_after_error(&error))
            }
            Err(error) => {
                self.watch_is_failing = true;
                Err(error)
            }
        }
    }

    async fn list(&mut self) -> Result<Session<T>> {
        if self.report.state.is_synced() {
            self.set_state(State::Syncing);
        }
        loop {
            self.intake.regate();
            let Some(unknown) = self.intake.gate.unknown() else {
                break;
            };
            self.set_state(unknown.cloned().map_or(State::Syncing, State::Failing));
            self.intake.gate.changed().await;
        }
        let _permit = self.lane.list_permits.clone().acquire_owned().await;
        let query = self.query().await?;
        self.listed_as = Some(query.resource.clone());
        let session = match self.try_streaming(&query).await? {
            Some(session) => session,
            None => Session::from_pages(&self.context, query, &mut self.intake).await?,
        };
        self.report.has_listed = true;
        self.pace.note_wait(self.inquiry.close());
        if self.watch_is_failing && self.report.state.error().is_some() {
            self.tell();
        } else {
            self.set_state(State::Synced);
        }
        Ok(session)
    }

    async fn query(&mut self) -> Result<Query> {
        presence::query::<T>(&self.context, &self.lane.view, &self.spec, self.encoding).await
    }

    /// `None` if the list has to come by pages.
    async fn try_streaming(&mut self, query: &Query) -> Result<Option<Session<T>>> {
        // Until an API is known to be there, a streaming list could stay silent instead of failing.
        let is_known = matches!(self.report.state, State::Syncing)
            && (self.report.has_listed || query.view.endpoint.kind() != EndpointKind::Export);
        if !(self.streaming && is_known) {
            return Ok(None);
        }
        let error = match Session::from_stream(&self.context, query.clone(), &mut self.intake).await
        {
            Ok(session) => return Ok(Some(session)),
            Err(error) => error,
        };
        // A watch cache that cannot catch up also names a time, but pages do not depend on it.
        let is_throttled = error.retry_after().is_some() && error.kind() != ErrorKind::Expired;
        if is_throttled || error.kind() == ErrorKind::LimitExceeded {
            return Err(error);
        }
        tracing::debug!(%error, "no streaming list; listing by pages");
        self.streaming = error.kind() != ErrorKind::Timeout
            && !matches!(error.status_code(), Some(400 | 422 | 500));
        Ok(None)
    }

    /// Follows one watch to its end.
    async fn watch(&mut self, session: &mut Session<T>, resumed: bool) -> Result<End> {
        let mut stream = session.watch(&self.context, resumed).await?;
        let silence = sleep_until(stream.silent_at());
        let probation = sleep(PROBATION);
        tokio::pin!(silence, probation);
        let mut chunk = Bytes::new();
        let ended = loop {
            let mut problems_changed = false;
            let absorbed = session.absorb(
                &mut stream,
                &std::mem::take(&mut chunk),
                &mut self.intake,
                &mut problems_changed,
            );
            if problems_changed {
                self.tell();
            }
            match absorbed {
                Err(error) => break Err(error),
                Ok(()) if stream.last_heard.is_some() => self.note_working(),
                Ok(()) => {}
            }
            tokio::select! {
                next = stream.chunk() => match next {
                    Some(next) => chunk = next,
                    None => break Ok(End::Closed { lasted: stream.opened.elapsed() }),
                },
                () = &mut silence => match stream.silent_at() {
                    later if later > Instant::now() => silence.as_mut().reset(later),
                    _ => break Err(broken("the watch went silent")),
                },
                () = &mut probation, if !self.report.state.is_synced() => self.note_working(),
                () = self.intake.gate.changed() => if self.regate() { break Ok(End::NeedsList) },
                () = self.relist.notified() => break Ok(End::NeedsList),
            }
        };
        self.pace
            .note_lifetime(stream.opened.elapsed(), stream.timeout);
        ended
    }

    fn note_working(&mut self) {
        self.watch_is_failing = false;
        if !self.report.state.is_synced() {
            self.set_state(State::Synced);
        }
    }

    /// Returns whether the new cluster rules take a new list.
    fn regate(&mut self) -> bool {
        let needs_list = self.intake.regate();
        self.tell();
        needs_list
    }

    /// Returns how long to wait before the next round.
    async fn recover(&mut self, error: Error) -> Duration {
        let delay = self.pace.delay_after_error(&error);
        match error.kind() {
            ErrorKind::NotServed | ErrorKind::NotFound => {
                return self.wait_for_api(error, delay).await;
            }
            _ if error.status_code() == Some(406)
                && self.encoding == Encoding::MetadataProtobuf =>
            {
                self.encoding = Encoding::MetadataJson;
            }
            _ => self.fail(error),
        }
        delay
    }

    async fn wait_for_api(&mut self, error: Error, delay: Duration) -> Duration {
        let (view, resource) = (self.lane.view.clone(), self.spec.resource.clone());
        let (context, poll) = (self.context.clone(), Pace::poll_delay(delay));
        context
            .discovery
            .invalidate(&GroupKey::new(&view, resource.group()));
        // A retired version is no reason to wait.
        if let Some(tried) = self.listed_as.take()
            && presence::has_moved::<T>(&context, &view, &self.spec, &tried).await
        {
            if !self.report.state.is_waiting() {
                self.set_state(State::Syncing);
            }
            return poll;
        }
        if self.report.has_listed {
            let is_cheap_to_err = self.intake.cache.clusters_of(&view.endpoint).is_empty();
            let is_gone = presence::is_gone(&context, &view, &resource);
            if self.inquiry.confirms(is_gone, is_cheap_to_err, delay).await {
                self.intake.begin_list().commit("");
                self.report.has_listed = false;
            }
        } else if !self.report.state.is_waiting()
            && let Err(error) = presence::expect_kcp(&context, &view).await
        {
            self.fail(error);
            return delay;
        }
        self.inquiry.open();
        self.set_state(State::Waiting(match error.kind() {
            _ if self.report.has_listed => presence::stale_reason(&view, &resource),
            ErrorKind::NotFound => error.context(&view).to_string(),
            _ => presence::reason::<T>(&view, &resource),
        }));
        poll
    }

    fn fail(&mut self, error: Error) {
        self.set_state(State::Failing(error.context(format_args!(
            "watch {} in {}",
            self.spec.resource, self.lane.view
        ))));
    }

    fn set_state(&mut self, state: State) {
        match (&state, &self.report.state) {
            (State::Waiting(reason), State::Waiting(former)) if reason == former => return,
            (State::Waiting(reason), _) => tracing::info!(reason, "the informer is waiting"),
            (State::Failing(error), _) => {
                tracing::warn!(%error, "the informer is failing, and keeps trying")
            }
            _ => tracing::debug!(%state),
        }
        self.report.state = state;
        self.tell();
    }

    fn tell(&self) {
        let state = match (&self.report.state, self.intake.gate.unknown()) {
            // Under outdated rules, the objects of some clusters may be missing.
            (State::Synced, Some(Some(error))) => State::Failing(error.clone()),
            (state, _) => state.clone(),
        };
        (self.tell)(Report {
            state,
            has_listed: self.report.has_listed,
            undecodable: self.intake.problems.clone(),
        });
    }
}
