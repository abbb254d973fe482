//! Faults: what goes wrong, and for which requests.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;

use super::request::{Request, Verb};
use crate::testing::api::list::forbidden_option;
use crate::testing::error::{Error, qualified};
use crate::testing::state::watchers::Order;

#[derive(Clone)]
pub(super) enum Effect {
    Refuse(Error),
    Raw(u16, Bytes),
    Delay(Duration),
    Hang,
    Disconnect,
    LoseReply,
    /// A watch opens, and obeys this before it sends anything.
    Watch(Order),
    CloseWatch,
}

type Condition = Arc<dyn Fn(&str, &Request) -> bool + Send + Sync>;

/// Something that goes wrong with matching requests, once it is given to [`Kcp::inject`](crate::testing::Kcp::inject).
///
/// A fault strikes every request that meets all its `on_*` conditions, until it is cleared or used up.
/// Where several match, the one injected first strikes alone.
///
/// ```
/// use kcp_kube::testing::{Fault, Verb};
///
/// let overload = Fault::status(429).retry_after(1).on_verb(Verb::List).on_resource("configmaps").times(2);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Fault {
    pub(super) effect: Effect,
    pub(super) conditions: Vec<Condition>,
    pub(super) skip: usize,
    pub(super) times: usize,
    pub(super) chance: Option<(f64, fastrand::Rng)>,
}

impl Fault {
    fn new(effect: Effect) -> Self {
        Self {
            effect,
            conditions: Vec::new(),
            skip: 0,
            times: usize::MAX,
            chance: None,
        }
    }

    fn when(mut self, condition: impl Fn(&str, &Request) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }

    fn edit_error(mut self, edit: impl FnOnce(Error) -> Error) -> Self {
        if let Effect::Refuse(error) | Effect::Watch(Order::Fail(error)) = &mut self.effect {
            *error = edit(error.clone());
        }
        self
    }

    fn on_streaming_list(self) -> Self {
        self.on_verb(Verb::Watch)
            .when(|_, request| request.flag("sendInitialEvents") == Some(true))
    }

    /// Refuses with a `Status` of this code and its usual reason. The request has no effect.
    pub fn status(code: u16) -> Self {
        Self::new(Effect::Refuse(Error::new(code, "injected fault")))
    }

    /// Refuses with a `text/plain` body, as kcp's routing and proxies do.
    pub fn text(code: u16, body: &str) -> Self {
        Self::new(Effect::Refuse(Error::text(code, body)))
    }

    /// Answers with exactly these bytes, labelled as JSON.
    pub fn raw(code: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::new(Effect::Raw(code, body.into().into()))
    }

    /// Holds the request back before it is served as usual.
    pub fn delay(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// Never answers. The request has no effect.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    /// Drops the connection. The request has no effect.
    pub fn disconnect() -> Self {
        Self::new(Effect::Disconnect)
    }

    /// Serves the request, so that a write takes effect, and drops the connection in place of the reply.
    pub fn lost_reply() -> Self {
        Self::new(Effect::LoseReply)
    }

    /// Accepts a watch and ends it at once, without an event.
    pub fn closed_watch() -> Self {
        Self::new(Effect::CloseWatch).on_verb(Verb::Watch)
    }

    /// Accepts a watch and then sends nothing, not even the end that `timeoutSeconds` asks for.
    pub fn silent_watch() -> Self {
        Self::new(Effect::Watch(Order::Silence)).on_verb(Verb::Watch)
    }

    /// Accepts a watch, sends an ERROR event with this code and ends it.
    pub fn watch_error(code: u16) -> Self {
        Self::new(Effect::Watch(Order::Fail(Error::new(
            code,
            "injected fault",
        ))))
        .on_verb(Verb::Watch)
    }

    /// Answers every list that has a continue token with 410.
    pub fn expired_continue() -> Self {
        Self::new(Effect::Refuse(Error::expired_continue()))
            .when(|_, request| !request.parameter("continue").is_empty())
    }

    /// Answers reads that name a resourceVersion with 504 `ResourceVersionTooLarge`, as after a restore from backup.
    pub fn too_large_resource_version() -> Self {
        let error = Error::too_large_resource_version(0, 0)
            .with_message("Timeout: Too large resource version");
        Self::new(Effect::Refuse(error))
            .when(|_, request| !matches!(request.parameter("resourceVersion"), "" | "0"))
    }

    /// Answers streaming lists with 422, as a server without them does.
    pub fn streaming_list_refused() -> Self {
        let why =
            "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled";
        Self::new(Effect::Refuse(forbidden_option("sendInitialEvents", why))).on_streaming_list()
    }

    /// Answers streaming lists with 200 and an ERROR event of code 500, as a server on an old etcd does.
    pub fn streaming_list_error() -> Self {
        Self::watch_error(500).on_streaming_list()
    }

    /// Answers wildcard reads of `<plural>.<group>` with 404, as when a tenant's broken CRD stands in for all.
    pub fn broken_crd(resource: &str) -> Self {
        Self::new(Effect::Refuse(Error::page_not_found()))
            .on_cluster("*")
            .on_resource(resource)
    }

    /// Refuses discovery of one group with this code. `/apis` still lists the group.
    pub fn broken_discovery(group: &str, code: u16) -> Self {
        Self::status(code).on_verb(Verb::Discovery).on_group(group)
    }

    /// Adds `Retry-After` to a refusal.
    pub fn retry_after(self, seconds: u32) -> Self {
        self.edit_error(|error| error.with_retry_after(seconds))
    }

    /// Sets the message of a refusal or an ERROR event.
    pub fn message(self, message: &str) -> Self {
        self.edit_error(|error| error.with_message(message))
    }

    /// Sets the `Status` reason of a refusal or an ERROR event.
    pub fn reason(self, reason: &str) -> Self {
        self.edit_error(|error| error.with_reason(reason))
    }

    /// Only requests with this verb.
    pub fn on_verb(self, verb: Verb) -> Self {
        self.on_verbs([verb])
    }

    /// Only requests with one of these verbs.
    pub fn on_verbs(self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        let verbs: Vec<_> = verbs.into_iter().collect();
        self.when(move |_, request| verbs.contains(&request.verb))
    }

    /// Only requests whose path contains `part`.
    pub fn on_path(self, part: &str) -> Self {
        let part = part.to_owned();
        self.when(move |_, request| request.path.contains(&part))
    }

    /// Only requests whose query, as sent, contains `part`.
    pub fn on_query(self, part: &str) -> Self {
        let part = part.to_owned();
        self.when(move |_, request| request.query.contains(&part))
    }

    /// Only requests for this resource, given as `<plural>` or `<plural>.<group>`.
    pub fn on_resource(self, resource: &str) -> Self {
        let wanted = resource.to_owned();
        self.when(move |_, request| {
            let resource = request.address().map(|address| address.resource.parts());
            resource.is_some_and(|(group, plural)| {
                plural == wanted || qualified(plural, group) == wanted
            })
        })
    }

    /// Only requests for this group's resources or discovery.
    pub fn on_group(self, group: &str) -> Self {
        let group = group.to_owned();
        self.when(move |_, request| request.group() == Some(&group))
    }

    /// Only requests that have this name, path or `*` after `/clusters/`.
    pub fn on_cluster(self, cluster: &str) -> Self {
        let cluster = cluster.to_owned();
        self.when(move |_, request| request.cluster.as_ref() == Some(&cluster))
    }

    /// Only requests sent to the shard of this name.
    pub fn on_shard(self, name: &str) -> Self {
        let name = name.to_owned();
        self.when(move |shard, _| shard == name)
    }

    /// Lets the first `requests` matching requests through.
    pub fn after(self, requests: usize) -> Self {
        Self {
            skip: requests,
            ..self
        }
    }

    /// Strikes at most this often.
    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Strikes each matching request with this probability, drawn from a sequence that `seed` fixes.
    pub fn sometimes(self, probability: f64, seed: u64) -> Self {
        Self {
            chance: Some((probability, fastrand::Rng::with_seed(seed))),
            ..self
        }
    }

    fn strikes(&mut self, shard: &str, request: &Request) -> bool {
        if !self.conditions.iter().all(|holds| holds(shard, request)) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        self.chance
            .as_mut()
            .is_none_or(|(probability, rng)| rng.f64() < *probability)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault")
            .field("after", &self.skip)
            .field("times", &self.times)
            .finish_non_exhaustive()
    }
}

/// A fault that is in force. Dropping this leaves it so.
#[derive(Clone, Debug)]
pub struct InjectedFault {
    fired: Arc<AtomicUsize>,
    cleared: Arc<AtomicBool>,
}

impl InjectedFault {
    /// How many requests it has struck.
    pub fn fired(&self) -> usize {
        self.fired.load(SeqCst)
    }

    /// Spares all later requests.
    pub fn clear(&self) {
        self.cleared.store(true, SeqCst);
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    active: Vec<(Fault, InjectedFault)>,
    pub(crate) fired: usize,
}

impl Faults {
    pub(crate) fn add(&mut self, fault: Fault) -> InjectedFault {
        let handle = InjectedFault {
            fired: Arc::default(),
            cleared: Arc::default(),
        };
        self.active.push((fault, handle.clone()));
        handle
    }

    pub(crate) fn clear(&mut self) {
        self.active.clear();
    }

    pub(super) fn strike(&mut self, shard: &str, request: &Request) -> Option<Effect> {
        self.active
            .retain(|(fault, handle)| handle.fired() < fault.times && !handle.cleared.load(SeqCst));
        let index = self
            .active
            .iter_mut()
            .position(|(fault, _)| fault.strikes(shard, request))?;
        let (fault, handle) = &self.active[index];
        handle.fired.fetch_add(1, SeqCst);
        self.fired += 1;
        Some(fault.effect.clone())
    }
}
