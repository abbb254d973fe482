//! Keeps one endpoint's part of a store true, whatever the server does. This does the I/O of each
//! phase; [`Machine`] decides which comes next.

use super::{
    backoff::WatchBackoff,
    gate::{Gate, Rule},
    intake::Intake,
    lane::WatchTarget,
    list_watch::ListWatch,
    machine::{Machine, Outcome, PROBATION, Phase, Show, Start, Streaming},
    removal::ApiRemovalCheck,
    settings::{Context, Spec},
    state::{Report, State},
    stream::{WatchStream, broken},
    version,
};
use crate::{
    cache::store::Cache,
    model::{Error, ErrorKind, GroupKey, Item, Resource, Result},
    routing::absence::Subject,
    wire::{
        backoff,
        list::{Encoding, Query},
        telemetry::count,
    },
};
use bytes::Bytes;
use futures_util::FutureExt;
use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};

pub(crate) struct Reflector<T> {
    context: Context,
    lane: WatchTarget,
    spec: Spec,
    intake: Intake<T>,
    relist: Arc<Notify>,
    report: Report,
    tell: Box<dyn Fn(Report) + Send + Sync>,
    /// The list that the next watch follows from.
    list_watch: Option<ListWatch<T>>,
    /// The resource of the latest list, with its version.
    listed_as: Option<Resource>,
    encoding: Encoding,
    backoff: WatchBackoff,
    /// Present while the API is not served.
    removal: Option<ApiRemovalCheck>,
    /// The name that was probably meant, looked for when the waiting begins.
    suggestion: Option<String>,
}

impl<T: Item> Reflector<T> {
    pub(crate) fn new(
        context: Context,
        lane: WatchTarget,
        spec: Spec,
        cache: Arc<Cache<T>>,
        rules: Vec<watch::Receiver<Rule>>,
        tell: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        let (options, endpoint) = (context.options, lane.scope.endpoint.clone());
        Self {
            relist: cache.attach(&endpoint),
            intake: Intake::new(cache, endpoint, Gate::new(rules)),
            report: Report::default(),
            tell: Box::new(tell),
            list_watch: None,
            listed_as: None,
            encoding: match (T::FULL, options.protobuf) {
                (true, _) => Encoding::Full,
                (false, true) => Encoding::MetadataProtobuf,
                (false, false) => Encoding::MetadataJson,
            },
            backoff: WatchBackoff::new(&options),
            removal: None,
            suggestion: None,
            context,
            lane,
            spec,
        }
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self) {
        let mut machine = Machine::new(if self.context.options.streaming_lists {
            Streaming::of(&self.lane.scope, &self.spec.resource, !T::FULL)
        } else {
            Streaming::Never
        });
        let (mut pause, mut cause) = (Duration::ZERO, None);
        loop {
            let step = async {
                self.wait(pause).await;
                self.step(machine.phase, cause.take()).await
            };
            // Only a caller's own code can panic here, and the store must not go stale unnoticed.
            let outcome = AssertUnwindSafe(step).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|_| {
                Error::new(ErrorKind::Callback, "a cluster filter panicked").into()
            });
            let (next, delay, show) = machine.next(&outcome);
            tracing::debug!(from = ?machine.phase, ?outcome, to = ?next.phase);
            if matches!(machine.phase, Phase::Watch { .. })
                && !matches!(next.phase, Phase::Watch { .. })
            {
                count!("kcp_kube_relists_total");
                self.list_watch = None;
            }
            (machine, pause) = (next, self.backoff.pause(delay, &outcome));
            self.show(show).await;
            if let Outcome::Failed { error, .. } = outcome {
                cause = Some(error);
            }
        }
    }

    /// Follows the cluster rules meanwhile.
    async fn wait(&mut self, pause: Duration) {
        let end = backoff::after(pause);
        while !pause.is_zero() && timeout_at(end, self.intake.gate.changed()).await.is_ok() {
            if self.regate() {
                self.list_watch = None;
            }
        }
    }

    /// `cause` is the error that ended the phase before.
    async fn step(&mut self, phase: Phase, cause: Option<Error>) -> Outcome {
        let outcome = match phase {
            Phase::Stream { .. } | Phase::List(_) | Phase::Poll => self.list(phase).await,
            Phase::Watch { start, .. } => Ok(self.watch(start).await),
            Phase::CheckApi => self.check_api(cause).await,
        };
        match outcome.unwrap_or_else(Outcome::from) {
            Outcome::Failed { error, .. }
                if error.status_code() == Some(406)
                    && self.encoding == Encoding::MetadataProtobuf =>
            {
                self.encoding = Encoding::MetadataJson;
                Outcome::NeedsList
            }
            outcome => outcome,
        }
    }

    async fn list(&mut self, phase: Phase) -> Result<Outcome> {
        loop {
            self.intake.regate();
            let Some(unknown) = self.intake.gate.unknown() else {
                break;
            };
            self.set_state(unknown.cloned().map_or(State::Syncing, State::Failing));
            self.intake.gate.changed().await;
            // The state that a poll would leave as it is has been lost.
            if phase == Phase::Poll {
                return Ok(Outcome::NotServed);
            }
        }
        let _permit = self.lane.list_permits.clone().acquire_owned().await;
        let query = self.query().await?;
        self.listed_as = Some(query.resource.clone());
        let (context, intake) = (&self.context, &mut self.intake);
        self.list_watch = Some(if let Phase::Stream { .. } = phase {
            let stream = WatchStream::open(context, &query, None).await?;
            match ListWatch::from_stream(context, query, stream, intake).await {
                Err(error)
                    if error.kind() == ErrorKind::Timeout || error.status_code() == Some(500) =>
                {
                    return Ok(Outcome::Unfinished(error));
                }
                listed => listed?,
            }
        } else {
            ListWatch::from_list(context, query, intake).await?
        });
        self.report.has_listed = true;
        self.report.is_absent = false;
        if let Some(removal) = self.removal.take() {
            self.backoff.note_wait(removal.elapsed());
        }
        Ok(Outcome::Listed)
    }

    async fn query(&mut self) -> Result<Query> {
        version::query::<T>(&self.context, &self.lane.scope, &self.spec, self.encoding).await
    }

    async fn watch(&mut self, start: Start) -> Outcome {
        let Some(mut list_watch) = self.list_watch.take() else {
            return Outcome::NeedsList;
        };
        if start == Start::List {
            self.tell();
        }
        let from = list_watch.resource_version.clone();
        let ended = self.follow(&mut list_watch, start).await;
        let advanced = list_watch.resource_version != from;
        self.list_watch = Some(list_watch);
        match ended {
            Ok(Some(lasted)) => Outcome::Closed {
                lasted,
                was_long: lasted >= self.context.options.timeout / 4,
                advanced,
            },
            Ok(None) => Outcome::NeedsList,
            Err(error) => Outcome::Failed { error, advanced },
        }
    }

    /// Follows one watch to its end. Returns how long it lasted, or `None` if a list is needed.
    async fn follow(
        &mut self,
        list_watch: &mut ListWatch<T>,
        start: Start,
    ) -> Result<Option<Duration>> {
        let mut stream = list_watch.watch(&self.context, start).await?;
        let silence = sleep_until(stream.silent_at());
        let probation = sleep(PROBATION);
        tokio::pin!(silence, probation);
        let mut chunk = Bytes::new();
        let ended = loop {
            let mut problems_changed = false;
            let absorbed = list_watch.absorb(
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
                    None => break Ok(Some(stream.opened.elapsed())),
                },
                () = &mut silence => match stream.silent_at() {
                    later if later > Instant::now() => silence.as_mut().reset(later),
                    _ => break Err(broken("the watch went silent")),
                },
                () = &mut probation, if !self.report.state.is_synced() => self.note_working(),
                () = self.intake.gate.changed() => if self.regate() { break Ok(None) },
                () = self.relist.notified() => break Ok(None),
            }
        };
        self.backoff
            .note_lifetime(stream.opened.elapsed(), stream.timeout);
        ended
    }

    fn note_working(&mut self) {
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

    async fn check_api(&mut self, cause: Option<Error>) -> Result<Outcome> {
        let (scope, resource) = (self.lane.scope.clone(), self.spec.resource.clone());
        let context = self.context.clone();
        context
            .discovery
            .invalidate(&GroupKey::new(&scope, resource.group()));
        // A retired version is no reason to wait.
        let (tried, offered) = (
            self.listed_as.take(),
            version::offered::<T>(&context, &scope, &self.spec).await,
        );
        if tried.is_some() && offered.is_some() && offered != tried {
            if !self.report.state.is_waiting() {
                self.set_state(State::Syncing);
            }
            return Ok(Outcome::NotServed);
        }
        if !self.report.has_listed && !self.report.state.is_waiting() {
            version::expect_kcp(&context, &scope).await?;
            if offered.is_none() {
                self.suggestion = context
                    .discovery
                    .did_you_mean(&context.transport, &scope, &resource)
                    .await;
            }
        }
        let holds_objects = self.intake.holds_objects();
        let new_check = || ApiRemovalCheck::new(&context.options);
        let removal = self.removal.get_or_insert_with(new_check);
        if !holds_objects
            && offered.is_some()
            && removal.is_unbound_claim(&context, &scope, &resource).await
        {
            self.report.has_listed = true;
            return Ok(Outcome::Unbound);
        }
        let api = Subject::Api(&scope, &resource);
        let was_absent = self.report.is_absent;
        // On a shard the proof reads all CRDs, and a new one would end the 404s anyway.
        let is_settled = was_absent && scope.is_shard_wildcard();
        if !is_settled && let Some(is_gone) = removal.is_gone(&context, api, holds_objects).await {
            self.report.is_absent = is_gone;
            if is_gone {
                self.intake.begin_list().commit("");
                self.report.has_listed = false;
            }
        }
        let reason = match cause {
            _ if self.report.has_listed => {
                version::stale_reason(&scope, &resource, removal.doubt())
            }
            Some(error) if error.kind() == ErrorKind::NotFound => error.context(&scope).to_string(),
            _ => match &self.suggestion {
                Some(suggestion) => format!("{resource} is not served in {scope}; {suggestion}"),
                None => version::reason::<T>(&scope, &resource),
            },
        };
        if was_absent != self.report.is_absent
            || !matches!(&self.report.state, State::Waiting(former) if *former == reason)
        {
            self.set_state(State::Waiting(reason));
        }
        Ok(Outcome::NotServed)
    }

    async fn show(&mut self, show: Show) {
        let error = match show {
            Show::Unchanged => return,
            Show::Syncing => return self.set_state(State::Syncing),
            Show::Synced => return self.set_state(State::Synced),
            Show::Failing(error) => error,
        };
        let (context, scope) = (&self.context, &self.lane.scope);
        let error = error.context(format_args!("watch {} in {scope}", self.spec.resource));
        // While kcp starts, it refuses callers whom it will let in.
        let is_refusal = matches!(error.kind(), ErrorKind::Unauthorized | ErrorKind::Forbidden);
        let error =
            if is_refusal && let Err(why) = context.prover().expect_ready(&scope.endpoint).await {
                error.with_kind(ErrorKind::Unavailable).hint(why)
            } else {
                error
            };
        self.report.is_absent = false;
        self.set_state(State::Failing(error));
    }

    fn set_state(&mut self, state: State) {
        match &state {
            State::Waiting(reason) => tracing::info!(reason, "the informer is waiting"),
            State::Failing(error) => {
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
            undecodable: self.intake.problems.clone(),
            ..self.report
        });
    }
}
