//! Keeps one endpoint's part of a store true, whatever the server does. This does the I/O of each
//! phase; [`Machine`] decides which comes next.

use super::{
    backfill::Backfill,
    backoff::WatchBackoff,
    cluster_filter::{ClusterFilters, FilterState},
    definitions::{DefinitionWatch, Subscribe},
    list_watch::ListWatch,
    machine::{MIN_HEALTHY_WATCH, Machine, Phase, PhaseEnd, Start, StateChange, Streaming},
    options::{WatchContext, WatchSpec},
    removal::ApiRemovalCheck,
    state::{ReflectorStatus, State},
    stream::{WatchResponse, broken},
    target::WatchTarget,
    version,
    writer::StoreWriter,
};
use crate::{
    cache::store::Cache,
    model::{Error, ErrorKind, GroupKey, Item, Resource, Result},
    routing::absence::Subject,
    wire::{
        backoff,
        list::{Encoding, Query, is_built_in},
        telemetry::count,
    },
};
use bytes::Bytes;
use futures_util::{FutureExt, future::OptionFuture};
use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};

pub(crate) struct Reflector<T> {
    context: WatchContext,
    target: WatchTarget,
    spec: WatchSpec,
    writer: StoreWriter<T>,
    relist: Arc<Notify>,
    report: ReflectorStatus,
    publish: Box<dyn Fn(ReflectorStatus) + Send + Sync>,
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
    subscribe_definitions: Option<Subscribe>,
    /// Present while the API is not served, where its definitions can be followed.
    definitions: Option<DefinitionWatch>,
    backfill: Backfill<T>,
}

impl<T: Item> Reflector<T> {
    pub(crate) fn new(
        context: WatchContext,
        target: WatchTarget,
        spec: WatchSpec,
        cache: Arc<Cache<T>>,
        filters: Vec<watch::Receiver<FilterState>>,
        subscribe_definitions: Option<Subscribe>,
        publish: impl Fn(ReflectorStatus) + Send + Sync + 'static,
    ) -> Self {
        let (options, endpoint) = (context.options, target.scope.endpoint.clone());
        Self {
            relist: cache.attach(&endpoint),
            writer: StoreWriter::new(cache, endpoint, ClusterFilters::new(filters)),
            report: ReflectorStatus::default(),
            publish: Box::new(publish),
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
            subscribe_definitions,
            definitions: None,
            backfill: Backfill::new(&context, &target.scope, &spec),
            context,
            target,
            spec,
        }
    }

    /// Runs until it is dropped.
    pub(crate) async fn run(mut self) {
        let mut machine = Machine::new(if self.context.options.streaming_lists {
            Streaming::of(&self.target.scope, &self.spec.resource, !T::FULL)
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
            let (next, delay, change) = machine.next(&outcome);
            tracing::debug!(from = ?machine.phase, ?outcome, to = ?next.phase);
            if matches!(machine.phase, Phase::Watch { .. })
                && !matches!(next.phase, Phase::Watch { .. })
            {
                count!("kcp_kube_relists_total");
                self.list_watch = None;
            }
            (machine, pause) = (next, self.backoff.pause(delay, &outcome));
            self.change_state(change).await;
            if let PhaseEnd::Failed { error, .. } = outcome {
                cause = Some(error);
            }
        }
    }

    /// Follows the cluster filters meanwhile. News of the API's definitions ends the pause, and
    /// nothing else does while there is none.
    async fn wait(&mut self, pause: Duration) {
        let end = backoff::after(pause);
        let is_undefined = self.report.is_absent && self.is_undefined();
        while !pause.is_zero() {
            let news = OptionFuture::from(self.definitions.as_mut().map(DefinitionWatch::changed));
            tokio::select! {
                () = sleep_until(end), if !is_undefined => return,
                Some(()) = news, if self.report.state.error().is_none() => return self.backoff.reset(),
                () = self.writer.filters.changed() => if self.refilter() {
                    self.list_watch = None;
                },
            }
        }
    }

    fn is_undefined(&self) -> bool {
        self.definitions
            .as_ref()
            .is_some_and(DefinitionWatch::is_undefined)
    }

    /// `cause` is the error that ended the phase before.
    async fn step(&mut self, phase: Phase, cause: Option<Error>) -> PhaseEnd {
        let outcome = match phase {
            Phase::Stream { .. } | Phase::List(_) | Phase::Poll => self.list(phase).await,
            Phase::Watch { start, .. } => Ok(self.watch(start).await),
            Phase::CheckApi => self.check_api(cause).await,
        };
        match outcome.unwrap_or_else(PhaseEnd::from) {
            PhaseEnd::Failed { error, .. }
                if error.status_code() == Some(406)
                    && self.encoding == Encoding::MetadataProtobuf =>
            {
                self.encoding = Encoding::MetadataJson;
                PhaseEnd::NeedsList
            }
            outcome => outcome,
        }
    }

    async fn list(&mut self, phase: Phase) -> Result<PhaseEnd> {
        loop {
            self.writer.refilter();
            let Some(unknown) = self.writer.filters.unknown() else {
                break;
            };
            self.set_state(unknown.cloned().map_or(State::Syncing, State::Failing));
            self.writer.filters.changed().await;
            // The state that a poll would leave as it is has been lost.
            if phase == Phase::Poll {
                return Ok(PhaseEnd::NotServed);
            }
        }
        self.backfill.cancel(&mut self.writer);
        let _permit = self.target.list_permits.clone().acquire_owned().await;
        let query = self.query().await?;
        self.listed_as = Some(query.resource.clone());
        let (context, writer) = (&self.context, &mut self.writer);
        self.list_watch = Some(if let Phase::Stream { .. } = phase {
            let stream = WatchResponse::open(context, &query, None).await?;
            match ListWatch::from_stream(context, query, stream, writer).await {
                Err(error)
                    if error.kind() == ErrorKind::Timeout || error.status_code() == Some(500) =>
                {
                    return Ok(PhaseEnd::Unfinished(error));
                }
                listed => listed?,
            }
        } else {
            ListWatch::from_list(context, query, writer).await?
        });
        self.report.has_listed = true;
        self.report.is_absent = false;
        self.definitions = None;
        if let Some(removal) = self.removal.take() {
            self.backoff.note_wait(removal.elapsed());
        }
        Ok(PhaseEnd::Listed)
    }

    async fn query(&mut self) -> Result<Query> {
        version::query::<T>(&self.context, &self.target.scope, &self.spec, self.encoding).await
    }

    async fn watch(&mut self, start: Start) -> PhaseEnd {
        let Some(mut list_watch) = self.list_watch.take() else {
            return PhaseEnd::NeedsList;
        };
        if start == Start::List {
            self.publish();
        }
        let from = list_watch.resource_version.clone();
        let ended = self.follow(&mut list_watch, start).await;
        let advanced = list_watch.resource_version != from;
        self.list_watch = Some(list_watch);
        match ended {
            Ok(Some(lasted)) => PhaseEnd::Closed {
                lasted,
                was_long: lasted >= self.context.options.timeout / 4,
                advanced,
            },
            Ok(None) => PhaseEnd::NeedsList,
            Err(error) => PhaseEnd::Failed { error, advanced },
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
        let healthy = sleep(MIN_HEALTHY_WATCH);
        tokio::pin!(silence, healthy);
        let mut chunk = Bytes::new();
        let ended = loop {
            let mut problems_changed = false;
            let applied = list_watch.apply(
                &mut stream,
                &std::mem::take(&mut chunk),
                &mut self.writer,
                &mut problems_changed,
            );
            if problems_changed {
                self.publish();
            }
            match applied {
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
                () = &mut healthy, if !self.report.state.is_synced() => self.note_working(),
                () = self.writer.filters.changed() => if self.refilter() { break Ok(None) },
                Some(read) = self.backfill.next() => {
                    let is_done = read.apply(&mut self.writer, &list_watch.resource_version);
                    if !is_done || self.refilter() {
                        break Ok(None);
                    }
                }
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

    /// Returns whether the new cluster filters take a new list.
    fn refilter(&mut self) -> bool {
        let needs_list = self.writer.refilter() && !self.backfill.start(&mut self.writer);
        self.publish();
        needs_list
    }

    async fn check_api(&mut self, cause: Option<Error>) -> Result<PhaseEnd> {
        let (scope, resource) = (self.target.scope.clone(), self.spec.resource.clone());
        let context = self.context.clone();
        context
            .discovery
            .invalidate(&GroupKey::new(&scope, resource.group()));
        if version::needs_fallback::<T>(&context, &scope, &self.spec).await {
            self.spec.resource = self.spec.fallback.take().unwrap_or(resource);
            return Ok(PhaseEnd::NotServed);
        }
        // A retired version is no reason to wait.
        let (tried, offered) = (
            self.listed_as.take(),
            version::offered::<T>(&context, &scope, &self.spec).await,
        );
        if tried.is_some() && offered.is_some() && offered != tried {
            if !self.report.state.is_waiting() {
                self.set_state(State::Syncing);
            }
            return Ok(PhaseEnd::NotServed);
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
        if let (None, Some(subscribe)) = (&self.definitions, &self.subscribe_definitions) {
            self.definitions =
                Some(DefinitionWatch::start(subscribe, resource.group_resource()).await);
        }
        let holds_objects = self.writer.holds_objects();
        // With no object at stake, the definitions that are being watched are proof enough.
        let is_undefined =
            !holds_objects && offered.is_none() && !is_built_in(&resource) && self.is_undefined();
        let new_check = || ApiRemovalCheck::new(&context.options);
        let removal = self.removal.get_or_insert_with(new_check);
        if !holds_objects
            && offered.is_some()
            && removal.is_unbound_claim(&context, &scope, &resource).await
        {
            self.report.has_listed = true;
            return Ok(PhaseEnd::Unbound);
        }
        let api = Subject::Api(&scope, &resource);
        let was_absent = self.report.is_absent;
        // On a shard the proof reads all CRDs, and a new one would end the 404s anyway.
        let is_settled = was_absent && scope.is_shard_wildcard();
        let is_gone = if is_undefined {
            Some(true)
        } else if is_settled {
            None
        } else {
            removal.is_gone(&context, api, holds_objects).await
        };
        if let Some(is_gone) = is_gone {
            self.report.is_absent = is_gone;
            if is_gone {
                self.writer.begin_list().commit("");
                self.report.has_listed = false;
            } else if removal.seemed_gone() {
                // The proof is to be repeated soon.
                self.backoff.reset();
            }
        }
        let reason = match cause {
            _ if self.report.has_listed => {
                version::stale_reason(&scope, &resource, removal.last_error())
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
        Ok(PhaseEnd::NotServed)
    }

    async fn change_state(&mut self, change: StateChange) {
        let error = match change {
            StateChange::Unchanged => return,
            StateChange::Syncing => return self.set_state(State::Syncing),
            StateChange::Synced => return self.set_state(State::Synced),
            StateChange::Failing(error) => error,
        };
        let (context, scope) = (&self.context, &self.target.scope);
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
            State::Synced if !matches!(self.report.state, State::Syncing | State::Synced) => {
                tracing::info!(resource = %self.spec.resource, "the informer has caught up")
            }
            _ => tracing::debug!(%state),
        }
        self.report.state = state;
        self.publish();
    }

    fn publish(&self) {
        let state = match (&self.report.state, self.writer.filters.unknown()) {
            // Under outdated filters, the objects of some clusters may be missing.
            (State::Synced, Some(Some(error))) => State::Failing(error.clone()),
            (State::Synced, _) if !self.writer.backfilling.is_empty() => State::Syncing,
            (state, _) => state.clone(),
        };
        (self.publish)(ReflectorStatus {
            state,
            undecodable: self.writer.problems.clone(),
            ..self.report
        });
    }
}
