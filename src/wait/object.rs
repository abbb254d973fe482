use super::{
    condition,
    retry::{LastSeen, MAX_PAUSE, RetryPolicy},
};
use crate::{
    cache::{
        informer::{Informer, InformerBuilder, Status},
        store::Event,
        watch::State,
    },
    client::Workspace,
    model::{
        BoxError, Error, ErrorKind, Full, GroupKey, Item, Key, Object, Resource, Result, syntax,
    },
    routing::{
        absence::Presence,
        discovery::{CachedGroup, Freshness, ServedApi},
    },
};
use futures_util::StreamExt;
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::marker::PhantomData;
use tokio::time::Instant;

/// What a check makes of one state: done, or not yet because of this.
pub(super) type CheckResult<R> = std::result::Result<R, String>;

/// A wait on one object, as JSON unless told otherwise; see [`Waiter::object`](super::Waiter::object).
///
/// It reads the object, and then watches from there, so a check sees every state that the watch
/// delivers. It needs the rights to list and watch the object.
///
/// A broken watch is resumed, and after a compaction the object is read again.
#[must_use = "a wait does nothing until it is told what to wait for"]
pub struct ObjectWait<T = Full<Value>> {
    workspace: Workspace,
    policy: RetryPolicy,
    resource: Result<Resource>,
    namespace: Option<String>,
    name: String,
    item: PhantomData<fn() -> T>,
}

impl ObjectWait {
    pub(super) fn new(
        workspace: Workspace,
        policy: RetryPolicy,
        resource: Result<Resource>,
        namespace: Option<&str>,
        name: &str,
    ) -> Self {
        Self {
            workspace,
            policy,
            resource: syntax::path_segment(name).and(resource),
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            item: PhantomData,
        }
    }

    /// Reads a `K`, at `K`'s version.
    pub fn typed<K>(mut self) -> ObjectWait<Full<K>>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.resource = self.resource.and_then(|named| named.at_version_of::<K>());
        self.cast()
    }

    /// Reads a [`DynamicObject`].
    pub fn dynamic(self) -> ObjectWait<Full<DynamicObject>> {
        self.cast()
    }

    /// Reads only the metadata.
    pub fn metadata(self) -> ObjectWait<Object> {
        self.cast()
    }

    /// Waits until the status condition of this type, such as `Ready`, is `True`. If it or the
    /// status has an `observedGeneration`, that must have caught up with the object.
    pub async fn condition(self, kind: &str) -> Result<Full<Value>> {
        self.condition_is(kind, true).await
    }

    /// As [`condition`](Self::condition), for `True` or `False`.
    pub async fn condition_is(self, kind: &str, status: bool) -> Result<Full<Value>> {
        let status = if status { "True" } else { "False" };
        self.present(&format!("have {kind:?} {status}"), |object| {
            Ok(condition::check(object, kind, status).map(|()| object.clone()))
        })
        .await
    }

    /// Waits until the object that has this name at the first read, if any, is gone. A namesake
    /// does not prolong the wait. An API that is not served proves nothing, and is waited for.
    ///
    /// Through a virtual workspace, an object also goes when its claim is revoked.
    pub async fn deleted(self) -> Result<()> {
        let state = |object: &Object| {
            if !object.is_deleting() {
                return "it exists, and is not being deleted".to_owned();
            }
            let finalizers = Vec::from_iter(object.finalizers().take(8));
            format!("it is being deleted, with the finalizers {finalizers:?}")
        };
        let check = |object: Option<&Object>| Ok(object.map(state).map_or(Ok(()), Err));
        self.metadata().run("be deleted", check).await
    }

    fn cast<U>(self) -> ObjectWait<U> {
        ObjectWait {
            workspace: self.workspace,
            policy: self.policy,
            resource: self.resource,
            namespace: self.namespace,
            name: self.name,
            item: PhantomData,
        }
    }
}

impl<T: Item> ObjectWait<T> {
    /// Waits until the object exists.
    pub async fn exists(self) -> Result<T> {
        self.present("exist", |object| Ok(Ok(object.clone()))).await
    }

    /// Waits until the object exists and `check` passes, and returns it in that state.
    pub async fn until(self, mut check: impl FnMut(&T) -> bool) -> Result<T> {
        self.try_until(|object| Ok(check(object))).await
    }

    /// As [`until`](Self::until). An error of `check` ends the wait at once.
    pub async fn try_until(self, mut check: impl FnMut(&T) -> Result<bool, BoxError>) -> Result<T> {
        self.present("pass the check", |object| {
            let passed = check(object).map_err(Error::callback)?;
            Ok(passed.then(|| object.clone()).ok_or_else(|| {
                let version = object.as_ref().resource_version();
                format!("it exists at resourceVersion {version}, and the check is false")
            }))
        })
        .await
    }

    pub(super) async fn present<R>(
        self,
        goal: &str,
        mut check: impl FnMut(&T) -> Result<CheckResult<R>>,
    ) -> Result<R> {
        let check = |object: Option<&T>| match object {
            Some(object) => check(object),
            None => Ok(Err("it does not exist".to_owned())),
        };
        self.run(goal, check).await
    }

    async fn run<R>(
        mut self,
        goal: &str,
        check: impl FnMut(Option<&T>) -> Result<CheckResult<R>>,
    ) -> Result<R> {
        let resource = self.resource.clone();
        let resource = resource.map_err(|error| error.context("wait"))?;
        let (cluster, namespace) = (self.workspace.cluster(), self.namespace.as_deref());
        let key = Key::new(&resource, cluster, namespace, &self.name);
        let (goal, mut seen) = (format!("{key} to {goal}"), LastSeen::Nothing);
        let hosted = self.policy.retry(&goal, || self.workspace.hosted());
        let started = Instant::now();
        let hosted = hosted.await;
        self.workspace = hosted.map_err(|error| error.context(format_args!("wait for {goal}")))?;
        let followed = self.follow(resource, check, &mut seen);
        match self.policy.since(started).limit(followed).await {
            Some(done) => done.map_err(|error| error.context(format_args!("wait for {goal}"))),
            None => Err(self.policy.timed_out(goal, seen)),
        }
    }

    async fn follow<R>(
        &self,
        resource: Resource,
        mut check: impl FnMut(Option<&T>) -> Result<CheckResult<R>>,
        seen: &mut LastSeen,
    ) -> Result<R> {
        let informer = self.informer(resource)?;
        let (mut events, mut statuses) = (informer.subscribe(), informer.statuses());
        let (mut state, mut has_checked) = (None::<String>, false);
        loop {
            // Events first: a state that passes counts, even if the watch failed just after it.
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                _ = statuses.next() => None,
            };
            let verdict = match &event {
                Some(Event::Added(object) | Event::Modified { new: object, .. }) => {
                    self.expect_scope(object.as_ref().namespace().is_some())?;
                    let object = object.clone().map_object(|it| self.workspace.own(it));
                    Some(check(Some(&object))?)
                }
                Some(Event::Deleted(_)) => Some(check(None)?),
                Some(Event::Synced) if !has_checked => {
                    self.confirm_absence(&informer).await?;
                    Some(check(None)?)
                }
                _ => None,
            };
            match verdict {
                Some(Ok(done)) => return Ok(done),
                Some(Err(why)) => (state, has_checked) = (Some(why), true),
                None => {}
            }
            let status = informer.status();
            if event.is_none() {
                self.expect_curable(&status)?;
            }
            *seen = match (status.state(), state.clone()) {
                (State::Failing(error), None) => LastSeen::Failure(error.clone()),
                (State::Failing(error), Some(state)) => {
                    LastSeen::Failure(error.clone().context(format_args!("{state}; since then")))
                }
                (State::Waiting(reason), _) => LastSeen::State(reason.clone()),
                (_, Some(state)) => LastSeen::State(state),
                (_, None) => continue,
            };
        }
    }

    fn informer(&self, resource: Resource) -> Result<Informer<T>> {
        let mut workspace = self.workspace.clone();
        let options = workspace.context.options;
        // A plain list answers at once on every server, and a streaming one saves nothing here.
        workspace.context.options = options.streaming_lists(false).backoff(
            options.first_backoff.min(MAX_PAUSE),
            options.max_backoff.min(MAX_PAUSE),
        );
        let builder: InformerBuilder<T> = workspace.informer(resource).name(&self.name).cast();
        match &self.namespace {
            Some(namespace) => builder.namespace(namespace).start(),
            None => builder.start(),
        }
    }

    fn expect_curable(&self, status: &Status) -> Result<()> {
        if let Some((_, error)) = status.undecodable().next() {
            return Err(error.clone());
        }
        let error = status.state().error();
        let fatal = error.filter(|error| !self.policy.waits_out(error));
        fatal.cloned().map_or(Ok(()), Err)
    }

    /// An undecodable object, or a look in the wrong scope or on the wrong shard, also gives an
    /// empty list.
    async fn confirm_absence(&self, informer: &Informer<T>) -> Result<()> {
        if let Some((_, error)) = informer.status().undecodable().next() {
            return Err(error.clone());
        }
        let workspace = &self.workspace;
        if !workspace.endpoint().is_virtual_workspace()
            && !workspace.cluster().is_implicit()
            && let Presence::Unknown(why) = workspace.presence().await
            && why.kind() == ErrorKind::NotFound
        {
            return Err(why);
        }
        let resource = informer.resource();
        let key = GroupKey::new(&self.workspace.scope(), resource.group());
        let scope = |known: &CachedGroup| {
            let served = known.versions(resource.plural()).first();
            (served.map(ServedApi::is_namespaced), Freshness::Full)
        };
        let is_namespaced = workspace.context.discovery.ask(&key, (), scope).await;
        is_namespaced.map_or(Ok(()), |it| self.expect_scope(it))
    }

    fn expect_scope(&self, is_namespaced: bool) -> Result<()> {
        match (is_namespaced, &self.namespace) {
            (true, None) => Err(Error::invalid("the resource needs a namespace")),
            (false, Some(_)) => Err(Error::invalid("the resource has no namespaces")),
            _ => Ok(()),
        }
    }
}
