use crate::{
    client::Client,
    model::{ClusterName, ErrorKind, Object, Result},
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use lru::LruCache;
use parking_lot::Mutex;
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};
use tokio::time::Instant;

/// The API server takes no longer message.
const MAX_MESSAGE: usize = 1024;
/// How many workspaces, and how many different Events, are remembered.
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Tells tenants what happens to their objects, with core `v1` Events in their own workspaces.
///
/// A repeat of an object's type, reason and message raises the `count` of the first Event, also
/// after a restart. Each workspace has a rate limit of its own, of which repeats may use only half.
/// What goes past it is not written, and is added to the count when it next occurs.
///
/// Through a virtual workspace it needs a claim on the core group's `events`, with the verb `create`,
/// and with `get` and `update` to count repeats. Clones share their limits.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
/// # let (client, root) = (kcp.client()?, kcp.client()?.workspace("root")?);
/// # let widget = root.get("namespaces", None, "default").await?.found().unwrap();
/// let events = kcp_kube::controller::Recorder::new(&client, "widget-provider");
/// events.warning(&widget, "NoRoom", "The disk is full.").await?;
/// events.warning(&widget, "NoRoom", "The disk is full.").await?;
/// assert_eq!(root.list("events").await?[0]["count"], 2);
/// # Ok(()) }
/// ```
///
/// The Events of a cluster-scoped object go to the namespace `default`.
#[derive(Clone)]
pub struct Recorder {
    client: Client,
    component: Arc<str>,
    budgets: Arc<Mutex<Budgets>>,
}

impl Recorder {
    /// The verbs to claim on `events`.
    pub const VERBS: &[&str] = &["get", "create", "update"];

    /// A recorder whose Events name `component` as their source.
    pub fn new(client: &Client, component: &str) -> Self {
        Self {
            client: client.clone(),
            component: component.into(),
            budgets: Budgets::new(Duration::from_secs(1), 200),
        }
    }

    /// In each workspace, writes one Event every `period` after a first `burst`. Default 1 s and 200.
    #[must_use]
    pub fn rate_limit(mut self, period: Duration, burst: u32) -> Self {
        self.budgets = Budgets::new(period, burst);
        self
    }

    /// Records that something went as it should. `reason` is one word in UpperCamelCase.
    pub async fn normal(
        &self,
        object: &impl AsRef<Object>,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.record(object.as_ref(), "Normal", reason, message)
            .await
    }

    /// Records something that the tenant may have to act on.
    pub async fn warning(
        &self,
        object: &impl AsRef<Object>,
        reason: &str,
        message: &str,
    ) -> Result<()> {
        self.record(object.as_ref(), "Warning", reason, message)
            .await
    }

    async fn record(&self, object: &Object, kind: &str, reason: &str, message: &str) -> Result<()> {
        let message = &message[..message.floor_char_boundary(MAX_MESSAGE)];
        let series = (&*self.component, object.uid(), kind, reason, message);
        let series = BuildHasherDefault::<DefaultHasher>::default().hash_one(series);
        let Some(count) = self.budgets.lock().admit(object.cluster(), series) else {
            tracing::debug!(object = %object.key(), reason, "an Event is over its workspace's rate limit");
            return Ok(());
        };
        let name = format!("{}.{series:016x}", object.resource().plural());
        let namespace = object.namespace().unwrap_or("default");
        let (about, now) = (
            object.owner_ref(&self.client).await?,
            Time(Timestamp::now()),
        );
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                namespace: Some(namespace.to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(about.api_version),
                kind: Some(about.kind),
                name: Some(about.name),
                namespace: object.namespace().map(str::to_owned),
                uid: Some(about.uid),
                ..ObjectReference::default()
            },
            type_: Some(kind.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()),
            source: Some(EventSource {
                component: Some(self.component.to_string()),
                host: None,
            }),
            count: Some(count),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now.clone()),
            ..Event::default()
        };
        let workspace = self.client.workspace_of(object);
        match workspace.create("events", &event).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created.map(drop),
        }
        // An update adds to a count that another replica may be raising too.
        let repeat = async {
            let first = workspace.get("events", Some(namespace), &name).metadata();
            let Some(first) = first.await?.found() else {
                return Ok(());
            };
            let raise = self.client.update_typed(&first, |first: &mut Event| {
                first.count = Some(first.count.unwrap_or(1).saturating_add(count));
                first.last_timestamp = Some(now.clone());
                Ok(())
            });
            raise.await.map(drop)
        };
        match repeat.await {
            // The tenant has the Event, and lacks only its count.
            Err(error) if error.kind() == ErrorKind::Forbidden => Ok(()),
            raised => raised,
        }
    }
}

debug_summary!(Recorder, |it| component = it.component);

/// A token bucket for each workspace.
struct Budgets {
    period: Duration,
    burst: f64,
    /// The tokens that are left, and when that was so.
    workspaces: LruCache<ClusterName, (f64, Instant)>,
    /// For each series, whether it was ever written, and how often it has occurred since.
    series: LruCache<u64, (bool, i32)>,
}

impl Budgets {
    fn new(period: Duration, burst: u32) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            period: period.max(Duration::from_nanos(1)),
            burst: burst.max(1).into(),
            workspaces: LruCache::sparse(REMEMBERED),
            series: LruCache::sparse(REMEMBERED),
        }))
    }

    /// How many occurrences to write now, if any.
    fn admit(&mut self, cluster: &ClusterName, series: u64) -> Option<i32> {
        let (is_repeat, unwritten) = self.series.get_or_insert_mut(series, Default::default);
        *unwritten = unwritten.saturating_add(1);
        let now = Instant::now();
        let (tokens, since) = self
            .workspaces
            .get_or_insert_mut(cluster.clone(), || (self.burst, now));
        *tokens = self
            .burst
            .min(*tokens + (now - *since).div_duration_f64(self.period));
        *since = now;
        let reserved = if *is_repeat {
            (self.burst / 2.0).floor()
        } else {
            0.0
        };
        (*tokens >= reserved + 1.0).then(|| {
            (*tokens, *is_repeat) = (*tokens - 1.0, true);
            std::mem::take(unwritten)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn repeats_leave_room_for_news_and_no_workspace_spends_anothers_budget() {
        let budgets = Budgets::new(Duration::from_secs(1), 4);
        let admit = |cluster: &str, series| budgets.lock().admit(&cluster.parse().unwrap(), series);
        assert_eq!(
            [1; 4].map(|it| admit("a", it)),
            [Some(1), Some(1), None, None]
        );
        assert_eq!([2, 3, 4].map(|it| admit("a", it)), [Some(1), Some(1), None]);
        assert_eq!(admit("b", 5), Some(1));
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!([1, 4, 1].map(|it| admit("a", it)), [Some(3), Some(2), None]);
    }
}
