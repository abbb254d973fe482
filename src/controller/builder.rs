use super::{
    action::{Action, Failure},
    handle::Handle,
    health::Health,
    lifecycle::Lifecycle,
    queue::LastState,
    request::{Request, RequestOrigin},
    run::Run,
    spec::ControllerSpec,
    trigger::{InformerSource, Mapper, SourceEvent, StreamedChange, Trigger, map_event},
};
use crate::{
    cache::store::{Event, Store},
    client::{Cluster, Clusters},
    lease::Ownership,
    model::{Item, Key, Object},
    wire::backoff::Backoff,
};
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};
use std::{sync::Arc, time::Duration};

/// Calls a reconciler for each [`Key`] that has work, across all workspaces.
///
/// A key is queued once however often it is triggered, and never runs twice at once. Workspaces
/// take turns, and [by default](Self::concurrency) one that hangs holds up no other. A workspace's
/// keys wait until every informer of the controller has listed its shard; other shards do not matter.
///
/// Every change is followed by a reconcile, but changes merge and the store may lag behind your own
/// writes: act on the current state, in a way that is safe to repeat or to cancel at any `await`.
/// A failed key is retried with backoff; [`Run`] says what ends the whole controller.
///
/// `P` is the primary informer's [`Store`], or `()` for one made by [`keyed`](Self::keyed).
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start().await?;
/// # let client = kcp.client()?;
/// # kcp.create_workspace("team")?;
/// # let labelled = client.informer("namespaces").labels("seen=yes").watch()?;
/// # use futures_util::StreamExt;
/// # let shutdown = async { labelled.any(|event| async move { event.object().is_some() }).await; };
/// use kcp_kube::controller::{Action, Controller};
///
/// Controller::new(client.informer("namespaces").start()?)
///     .owns(client.informer("configmaps").start()?)
///     .graceful_shutdown_on(shutdown)
///     .run(|request| async move {
///         if let Some(namespace) = request.object() {
///             request.client().edit_metadata(namespace).label("seen", "yes").await?;
///         }
///         Ok(Action::await_change())
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<P = Store<Object>> {
    primary: P,
    /// The metadata of the primary objects whose bodies cannot be decoded.
    undecodable: Option<Store<Object>>,
    spec: ControllerSpec,
}

impl<T: Item> Controller<Store<T>> {
    /// Reconciles each object of an informer: when it arrives, changes and leaves. Objects that
    /// the informer holds already count as arriving.
    pub fn new(primary: impl Into<Trigger<T>>) -> Self {
        let trigger = primary.into();
        let mut spec = ControllerSpec::default();
        spec.options.name = trigger
            .informer
            .resource()
            .group_resource()
            .to_string()
            .into();
        let (primary, undecodable) = (trigger.informer.store(), trigger.informer.undecodable());
        spec.sources.push(Arc::new(InformerSource {
            trigger,
            mapper: None,
        }));
        Self {
            primary,
            undecodable,
            spec,
        }
    }

    /// The primary informer's objects.
    pub fn store(&self) -> Store<T> {
        self.primary.clone()
    }

    /// Also reconciles a primary object when something that it owns changes. An owner reference
    /// counts within its own workspace, and only with the right UID.
    pub fn owns<U: Item>(self, owned: impl Into<Trigger<U>>) -> Self {
        let (store, undecodable) = (self.store(), self.undecodable.clone());
        self.watches(owned, move |owned: &U| {
            let owned = owned.as_ref();
            let find = |owner: crate::Owner<'_>| {
                let (cluster, name) = (owned.cluster(), owner.name());
                let key = |found: &Object| (found.uid() == owner.uid()).then(|| found.key());
                [owned.namespace(), None].into_iter().find_map(|namespace| {
                    let decoded = store.find(cluster, namespace, name);
                    decoded
                        .and_then(|found| key(found.as_ref()))
                        .or_else(|| key(&undecodable.as_ref()?.find(cluster, namespace, name)?))
                })
            };
            Vec::from_iter(owned.owners().filter_map(find))
        })
    }

    /// Gives the controller its reconciler. A panic in it fails that key alone.
    pub fn run<F>(self, reconcile: impl Fn(Request<T>) -> F + Send + Sync + 'static) -> Run
    where
        F: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        let (store, undecodable) = (self.primary, self.undecodable);
        let origin = Arc::new(RequestOrigin {
            // `new` has made the primary informer the first source.
            client: self.spec.sources[0].client(),
            clusters: self.spec.clusters.clone(),
        });
        let reconciler = move |key: Key, departed: Option<LastState>| {
            // In this order, since a healed object enters the one store before it leaves the other.
            let undecodable = undecodable.as_ref().and_then(|store| store.get(&key));
            let object = store.get(&key);
            let departed = departed
                .filter(|_| object.is_none() && undecodable.is_none())
                .and_then(|last| last.downcast_ref::<T>().cloned());
            reconcile(Request {
                key,
                object,
                departed,
                undecodable,
                origin: origin.clone(),
            })
            .boxed()
        };
        Run::new(self.spec, Arc::new(reconciler))
    }

    /// As [`run`](Self::run), for a reconciler that also takes a context, as in kube-rs. It may fail
    /// with any error, and with the feature `kube-runtime` answer with kube-rs's `Action`.
    ///
    /// ```
    /// # fn build(widgets: kcp_kube::Informer) {
    /// use kcp_kube::controller::{Action, Controller, Request};
    /// use std::sync::Arc;
    ///
    /// struct Context { region: String }
    ///
    /// async fn reconcile(request: Request, context: Arc<Context>) -> kcp_kube::Result<Action> {
    ///     if let Some(widget) = request.object() {
    ///         request.client().edit_metadata(widget).label("region", &context.region).await?;
    ///     }
    ///     Ok(Action::await_change())
    /// }
    ///
    /// let run = Controller::new(widgets).run_with(reconcile, Context { region: "north".into() });
    /// # }
    /// ```
    pub fn run_with<C, F, A, E>(
        self,
        reconcile: impl Fn(Request<T>, Arc<C>) -> F + Send + Sync + 'static,
        context: impl Into<Arc<C>>,
    ) -> Run
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<A, E>> + Send + 'static,
        A: Into<Action> + 'static,
        E: Into<Failure> + 'static,
    {
        let context = context.into();
        self.run(move |request| {
            reconcile(request, context.clone())
                .map_ok(A::into)
                .map_err(E::into)
        })
    }
}

impl Controller<()> {
    /// A controller without a primary informer, for keys of any resources. They come from
    /// [`watches`](Self::watches), [`watches_stream`](Self::watches_stream),
    /// [`reconcile_on`](Self::reconcile_on) and its [`handle`](Self::handle).
    pub fn keyed(name: &str) -> Self {
        Self {
            primary: (),
            undecodable: None,
            spec: ControllerSpec::default(),
        }
        .name(name)
    }

    /// Gives the controller its reconciler. A panic in it fails that key alone.
    pub fn run<F>(self, reconcile: impl Fn(Key) -> F + Send + Sync + 'static) -> Run
    where
        F: Future<Output = Result<Action, Failure>> + Send + 'static,
    {
        Run::new(self.spec, Arc::new(move |key, _| reconcile(key).boxed()))
    }
}

impl<P> Controller<P> {
    /// Also reconciles the keys that `mapper` gives for each object of another informer, of any
    /// client. A modification maps both the old state and the new. Keep `mapper` quick.
    pub fn watches<U: Item, K>(
        mut self,
        watched: impl Into<Trigger<U>>,
        mapper: impl Fn(&U) -> K + Send + Sync + 'static,
    ) -> Self
    where
        K: IntoIterator<Item = Key>,
    {
        let mapper: Mapper<U> = Arc::new(move |item| mapper(item).into_iter().collect());
        self.spec.sources.push(Arc::new(InformerSource {
            trigger: watched.into(),
            mapper: Some(mapper),
        }));
        self
    }

    /// As [`watches`](Self::watches), for any stream of events. The controller does not wait for
    /// it to sync; see [`start_after`](Self::start_after). It learns from the objects which
    /// endpoint each workspace is behind.
    pub fn watches_stream<U: Item, K>(
        mut self,
        events: impl Stream<Item = Event<U>> + Send + 'static,
        mapper: impl Fn(&U) -> K + Send + 'static,
    ) -> Self
    where
        K: IntoIterator<Item = Key>,
    {
        let events = events.map(move |event| {
            let keys = map_event(&event, &|item| mapper(item).into_iter().collect());
            match event {
                Event::Added(new) => {
                    SourceEvent::Streamed(keys, StreamedChange::Added(new.as_ref().clone()))
                }
                Event::Modified { new, .. } => {
                    SourceEvent::Streamed(keys, StreamedChange::Modified(new.as_ref().clone()))
                }
                Event::Deleted(last) => {
                    SourceEvent::Streamed(keys, StreamedChange::Deleted(last.as_ref().key()))
                }
                _ => SourceEvent::Streamed(keys, StreamedChange::None),
            }
        });
        self.spec.streams.push(events.boxed());
        self
    }

    /// Also reconciles each key of a stream. The stream may end.
    pub fn reconcile_on(mut self, keys: impl Stream<Item = Key> + Send + 'static) -> Self {
        self.spec.streams.push(
            keys.map(|key| SourceEvent::Streamed(vec![key], StreamedChange::None))
                .boxed(),
        );
        self
    }

    /// Queues keys, but reconciles none until `ready` resolves. Several calls add up.
    pub fn start_after(mut self, ready: impl Future<Output = ()> + Send + 'static) -> Self {
        self.spec.start_after.push(ready.boxed());
        self
    }

    /// Works only on engaged clusters. Keys of others wait, and a cluster's queued work is dropped
    /// when it is disengaged.
    pub fn clusters(mut self, clusters: Clusters) -> Self {
        let trigger = Trigger::from(clusters.bindings());
        self.spec.clusters = Some(clusters);
        // For its part in health, and in the wait for a new share.
        self.watches(trigger, |_| None)
    }

    /// Calls `hook` when one of the [`clusters`](Self::clusters) is disengaged, once its running
    /// reconciles have ended. If it is engaged again, its keys wait for the hook.
    ///
    /// A failure is retried with backoff, while the cluster stays ours and disengaged. The hook is
    /// missed if the controller stops first, or if the binding goes while no process owns the
    /// cluster: what must be undone needs a finalizer.
    pub fn on_disengage<F>(mut self, hook: impl Fn(Cluster) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.spec.on_disengage = Some(Arc::new(move |cluster| hook(cluster).boxed()));
        self
    }

    /// Works only on clusters that this process owns. Each reconcile and clean-up runs under a
    /// [`Permit`](crate::lease::Permit), and is cancelled at once if that is revoked.
    ///
    /// A cluster's keys are reconciled when it becomes ours and the informers have its objects.
    /// An object that leaves a store because the share moved is not [departed](Request::departed).
    ///
    /// If the controller holds the last clone, it releases the Leases before it ends. Otherwise
    /// call [`Ownership::release`] before the process exits.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.spec.ownership = Some(ownership);
        self
    }

    /// Shares the ownership, shutdown and health of `lifecycle`. There it replaces any controller
    /// of the same [name](Self::name), so set that first.
    pub fn lifecycle(mut self, lifecycle: &Lifecycle) -> Self {
        let spec = &mut self.spec;
        spec.ownership = spec.ownership.take().or(lifecycle.ownership.clone());
        let signals = lifecycle.shutdown_on.iter().cloned();
        spec.shutdown_on.extend(signals.map(FutureExt::boxed));
        let name = spec.options.name.clone();
        lifecycle.monitor.insert(name, spec.handle.clone());
        self
    }

    /// Makes the controller no healthier than `check` says, such as `Health::from(&informer.status())`
    /// for an informer that it knows only as a stream. It is called at least every second.
    pub fn health_check(mut self, check: impl Fn() -> Health + Send + Sync + 'static) -> Self {
        self.spec.health_checks.push(Box::new(check));
        self
    }

    /// Queues keys from the reconciler or from outside, and tells the controller's health.
    pub fn handle(&self) -> Handle {
        self.spec.handle.clone()
    }

    /// The name in logs and metrics. By default, the primary resource.
    pub fn name(mut self, name: &str) -> Self {
        self.spec.options.name = name.into();
        self
    }

    /// A hard total of keys that are reconciled at once; at least 1. Reconciles that hang can then
    /// hold up all others, so consider [`reconcile_timeout`](Self::reconcile_timeout).
    ///
    /// By default 16 run at once for each endpoint. One that takes over 200 ms makes room for
    /// other workspaces, up to 16 in a workspace and 128 behind an endpoint.
    pub fn concurrency(mut self, keys: usize) -> Self {
        self.spec.options.concurrency = Some(keys.max(1));
        self
    }

    /// Reconciles a changed key only once it has not changed for `period`, or after ten periods of
    /// changes. Retries, requeues and keys from the [`handle`](Self::handle) do not wait. Default none.
    pub fn debounce(mut self, period: Duration) -> Self {
        self.spec.options.debounce = period;
        self
    }

    /// A reconcile that takes longer is logged, counted and makes the controller
    /// [`Degraded`](Health::Degraded) until it ends. It is not cancelled. Default 10 s.
    pub fn stalled_after(mut self, limit: Duration) -> Self {
        self.spec.options.stalled_after = limit;
        self
    }

    /// The jittered delay before a failed key is retried doubles from `first` to `max`, and is at
    /// least a server's `Retry-After`. A change cuts it short, and does not lengthen the next one.
    /// Default 100 ms to 5 min.
    pub fn backoff(mut self, first: Duration, max: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        self.spec.options.backoff = Backoff::new(first, max.max(first));
        self
    }

    /// Cancels a reconcile that takes longer, and retries it as a failure. By default none is.
    pub fn reconcile_timeout(mut self, timeout: Duration) -> Self {
        self.spec.options.timeout = timeout;
        self
    }

    /// Calls `hook` for each failed reconcile, which is logged in any case.
    pub fn on_error(mut self, hook: impl Fn(&Key, &Failure) + Send + Sync + 'static) -> Self {
        self.spec.on_error = Some(Box::new(hook));
        self
    }

    /// Once `signal` resolves, starts no more reconciles, and ends when the running ones have.
    /// Of several signals, the first counts.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.spec.shutdown_on.push(signal.boxed());
        self
    }

    /// How long a graceful shutdown waits before it cancels what still runs. Default 30 s, or 10 s
    /// with an [ownership](Self::ownership), which leaves a pod time to release its Leases.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.spec.options.shutdown_grace = Some(grace);
        self
    }
}

debug_summary!(Controller<P>, |it| options = it.spec.options);
