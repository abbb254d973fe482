//! Keeps one endpoint's part of a store true, whatever the server does.

use super::{
    gate::{Gate, Rule},
    intake::Intake,
    presence,
    session::Session,
    settings::{Context, Spec},
    state::{Problems, Report, State},
    stream::broken,
};
use crate::{
    backoff::{self, Backoff},
    error::{Error, ErrorKind, Result},
    item::Item,
    list::Encoding,
    name::{EndpointKind, GroupKey, View},
    store::Cache,
    telemetry::count,
};
use std::{sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, sleep_until},
};

/// How often a waiting watch looks for its API, however long it has waited.
const WAITING_POLL: Duration = Duration::from_secs(2);
/// After a failure, a watch counts as working again once it has been open for this long.
const PROBATION: Duration = Duration::from_millis(500);
/// This many watches in a row that end at once and say nothing are a failure.
const EMPTY_WATCHES: u32 = 3;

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
    encoding: Encoding,
    streaming: bool,
    backoff: Backoff,
    empty_watches: u32,
    /// Looking into a 404 can cost a list of all CRDs, so it is done less and less often.
    next_inquiry: Instant,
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
            encoding: match (T::FULL, options.protobuf) {
                (true, _) => Encoding::Full,
                (false, true) => Encoding::MetadataProtobuf,
                (false, false) => Encoding::MetadataJson,
            },
            streaming: options.streaming_lists,
            backoff: Backoff::new(options.first_backoff, options.max_backoff),
            empty_watches: 0,
            next_inquiry: Instant::now(),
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
            sleep(delay).await;
        }
    }

    /// Returns how long to wait before the next round.
    async fn list_and_watch(&mut self) -> Result<Duration> {
        let resumed = self.session.is_some();
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.list().await?,
        };
        let ended = self.watch(&mut session, resumed).await;
        let resumable = |error: &Error| {
            use ErrorKind::*;
            !matches!(
                error.kind(),
                Expired | NotServed | NotFound | Decode | LimitExceeded | Rejected
            )
        };
        match &ended {
            Ok(Some(_)) => self.session = Some(session),
            Err(error) if resumable(error) => self.session = Some(session),
            _ => count!("kcp_kube_relists_total"),
        }
        Ok(ended?.unwrap_or_else(|| {
            self.set_state(State::Syncing);
            self.context.options.first_backoff
        }))
    }

    async fn list(&mut self) -> Result<Session<T>> {
        while let Err(unknown) = self.intake.gate.refresh() {
            self.set_state(unknown.map_or(State::Syncing, State::Failing));
            self.intake.gate.changed().await;
        }
        let _permit = self.lane.list_permits.clone().acquire_owned().await;
        let (context, view) = (&self.context, &self.lane.view);
        let query = presence::query::<T>(context, view, &self.spec, self.encoding).await?;

        // Until an API is known to be there, a streaming list could stay silent instead of failing.
        let is_known = matches!(self.report.state, State::Syncing)
            && (self.report.has_listed || view.endpoint.kind() != EndpointKind::Export);
        let mut streamed = None;
        if self.streaming && is_known {
            match Session::from_stream(context, query.clone(), &mut self.intake).await {
                Ok(session) => streamed = Some(session),
                Err(error)
                    if error.retry_after().is_some()
                        || error.kind() == ErrorKind::LimitExceeded =>
                {
                    return Err(error);
                }
                Err(error) => {
                    tracing::debug!(%error, "no streaming list; listing by pages");
                    self.streaming = error.kind() != ErrorKind::Timeout
                        && !matches!(error.status_code(), Some(400 | 422 | 500));
                }
            }
        }
        let session = match streamed {
            Some(session) => session,
            None => Session::from_pages(context, query, &mut self.intake).await?,
        };
        self.report.has_listed = true;
        self.next_inquiry = Instant::now();
        // A list that works does not prove that the watch after it will.
        if self.empty_watches == 0 {
            self.set_state(State::Synced);
        }
        Ok(session)
    }

    /// Follows one watch to its end. Returns the delay before it is resumed, or `None` if the
    /// store needs a new list.
    async fn watch(&mut self, session: &mut Session<T>, resumed: bool) -> Result<Option<Duration>> {
        let mut stream = session.watch(&self.context, resumed).await?;
        let (mut last_heard, mut heard_any) = (Instant::now(), false);
        let silence = sleep_until(stream.silent_at(last_heard));
        let probation = sleep(PROBATION);
        tokio::pin!(silence, probation);
        let mut chunk = bytes::Bytes::new();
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
                Ok(()) if heard_any => self.is_working(),
                Ok(()) => {}
            }
            tokio::select! {
                next = stream.chunk() => match next {
                    Some(next) => (chunk, last_heard, heard_any) = (next, Instant::now(), true),
                    None => break Ok(()),
                },
                () = &mut silence => match stream.silent_at(last_heard) {
                    later if later > Instant::now() => silence.as_mut().reset(later),
                    _ => break Err(broken("the watch went silent")),
                },
                () = &mut probation, if !self.report.state.is_synced() || self.empty_watches > 0 => self.is_working(),
                () = self.intake.gate.changed() => if self.intake.regate() { return Ok(None) },
                () = self.relist.notified() => return Ok(None),
            }
        };
        let lasted = stream.opened.elapsed();
        let was_healthy = lasted >= self.backoff.max().min(stream.timeout.mul_f32(0.9));
        if was_healthy {
            self.backoff.reset();
        }
        ended?;
        if !heard_any && lasted < PROBATION {
            self.empty_watches += 1;
            if self.empty_watches >= EMPTY_WATCHES {
                return Err(broken("the server closes each watch at once"));
            }
        }
        Ok(Some(if was_healthy {
            Duration::ZERO
        } else {
            self.backoff.next_delay()
        }))
    }

    fn is_working(&mut self) {
        self.empty_watches = 0;
        if !self.report.state.is_synced() {
            self.set_state(State::Synced);
        }
    }

    /// Returns how long to wait before the next round.
    async fn recover(&mut self, error: Error) -> Duration {
        let delay = self.backoff.next_delay() + error.retry_after().unwrap_or_default();
        match error.kind() {
            ErrorKind::NotServed | ErrorKind::NotFound => {
                return self.wait_for_api(error, delay).await;
            }
            ErrorKind::Expired => {
                tracing::debug!(%error, "listing again");
                self.set_state(State::Syncing);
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

    async fn wait_for_api(&mut self, error: Error, inquiry_delay: Duration) -> Duration {
        let (view, resource) = (self.lane.view.clone(), self.spec.resource.clone());
        // The version in use may have been retired.
        self.context
            .discovery
            .invalidate(&GroupKey::new(&view, resource.group()));
        if Instant::now() >= self.next_inquiry {
            if !self.report.has_listed
                && !self.report.state.is_waiting()
                && let Err(error) = presence::expect_kcp(&self.context, &view).await
            {
                self.fail(error);
                return inquiry_delay;
            }
            if self.report.has_listed {
                match presence::is_gone(&self.context, &view, &resource).await {
                    Ok(true) => {
                        self.intake.begin_list().commit("");
                        self.report.has_listed = false;
                        self.tell();
                    }
                    Ok(false) => {}
                    Err(error) => {
                        tracing::debug!(%error, "cannot tell whether the API is gone; keeping its objects")
                    }
                }
            }
            self.next_inquiry = backoff::after(inquiry_delay);
        }
        self.set_state(State::Waiting(match error.kind() {
            ErrorKind::NotFound => error.context(&view).to_string(),
            _ => presence::reason::<T>(&view, &resource),
        }));
        inquiry_delay.min(backoff::jitter(WAITING_POLL))
    }

    fn fail(&mut self, error: Error) {
        self.set_state(State::Failing(error.context(format_args!(
            "watch {} in {}",
            self.spec.resource, self.lane.view
        ))));
    }

    fn set_state(&mut self, state: State) {
        let is_news = std::mem::discriminant(&state) != std::mem::discriminant(&self.report.state);
        match &state {
            State::Failing(error) => {
                tracing::warn!(%error, "the informer is failing, and keeps trying")
            }
            State::Waiting(_) if !is_news => return,
            State::Waiting(reason) => tracing::info!(reason, "the informer is waiting"),
            _ => tracing::debug!(%state),
        }
        self.report.state = state;
        self.tell();
    }

    fn tell(&self) {
        (self.tell)(Report {
            undecodable: self.intake.problems.clone(),
            ..self.report.clone()
        });
    }
}
