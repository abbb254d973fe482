//! Seeded random owner graphs, with deletions whose outcome does not depend on timing.

use crate::gc::fixture::{Kind, PIN, Site, Thing};
use crate::support::{elements, text, try_eventually};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};

/// Each graph has at most one deletion in each.
pub(crate) const WAVES: usize = 3;
const KINDS: [Kind; 4] = [
    Kind::Widget,
    Kind::ConfigMap,
    Kind::Secret,
    Kind::ClusterRole,
];

#[derive(Debug)]
pub(crate) struct Graph {
    seed: u64,
    members: Vec<Member>,
    deletions: [(usize, &'static str); WAVES],
}

#[derive(Debug)]
struct Member {
    kind: Kind,
    /// Which of two namespaces.
    namespace: usize,
    finalizer: Option<&'static str>,
    edges: Vec<Edge>,
}

#[derive(Debug)]
struct Edge {
    owner: usize,
    blocks: bool,
    /// It names the owner, but an earlier UID.
    is_outdated: bool,
}

impl Graph {
    /// Half are tangles with cycles, several owners and broken scopes. The rest are trees with
    /// finalizers, since in a tangle the order of a collector's work would decide what those keep.
    pub(crate) fn new(seed: u64) -> Self {
        let random = &mut fastrand::Rng::with_seed(seed);
        let size = random.usize(3..9);
        let mut policies = vec!["Background", "Orphan", "Foreground", "Foreground"];
        let members = match seed % 4 {
            0 => tree(random, size, &[PIN]),
            1 => {
                policies.truncate(2);
                tree(random, size, &["orphan", "foregroundDeletion"])
            }
            _ => tangle(random, size),
        };
        let deletions = [(); WAVES].map(|()| {
            let member = random.usize(..size).min(random.usize(..size));
            (member, policies[random.usize(..policies.len())])
        });
        Self {
            seed,
            members,
            deletions,
        }
    }

    async fn build(&self, sites: &[Site; 2]) -> Vec<Thing> {
        let mut things = Vec::new();
        for (index, member) in self.members.iter().enumerate() {
            let name = format!("g{}-{index}", self.seed);
            let metadata = json!({"finalizers": Vec::from_iter(member.finalizer)});
            let site = &sites[member.namespace];
            things.push(site.make(member.kind, &name, metadata).await);
        }
        // Dependents first, so that a tree is whole before a part of it can be garbage.
        for (member, thing) in self.members.iter().zip(&things).rev() {
            let owners = Vec::from_iter(member.edges.iter().map(|edge| {
                let mut reference = things[edge.owner].reference();
                reference["blockOwnerDeletion"] = edge.blocks.into();
                if edge.is_outdated {
                    reference["uid"] = format!("old-{}", things[edge.owner].uid()).into();
                }
                reference
            }));
            if !owners.is_empty() {
                thing.set_owners(&owners).await;
            }
        }
        things
    }
}

fn tree(random: &mut fastrand::Rng, size: usize, finalizers: &[&'static str]) -> Vec<Member> {
    let member = |index: usize| Member {
        kind: KINDS[random.usize(..3)],
        namespace: 0,
        finalizer: (random.u8(..3) == 0).then(|| finalizers[random.usize(..finalizers.len())]),
        edges: Vec::from_iter((index > 0).then(|| Edge {
            owner: random.usize(..index),
            blocks: true,
            is_outdated: false,
        })),
    };
    (0..size).map(member).collect()
}

fn tangle(random: &mut fastrand::Rng, size: usize) -> Vec<Member> {
    let kinds = Vec::from_iter((0..size).map(|_| KINDS[random.usize(..4)]));
    let member = |index: usize| {
        let mut owners = Vec::from_iter((0..size).filter(|owner| *owner != index));
        random.shuffle(&mut owners);
        owners.truncate([0, 1, 1, 1, 2, 2, 3][random.usize(..7)]);
        let edges = owners.into_iter().filter_map(|owner| {
            let is_invalid = kinds[index] == Kind::ClusterRole && kinds[owner] != Kind::ClusterRole;
            (!is_invalid || random.u8(..6) == 0).then(|| Edge {
                owner,
                blocks: random.bool(),
                is_outdated: random.u8(..15) == 0,
            })
        });
        let mut edges = Vec::from_iter(edges);
        // An object that is never collected would block or not, as the timing has it. And once
        // orphaning has freed it of that reference, Kubernetes does not judge its others again.
        let is_namespaced = |edge: &Edge| kinds[edge.owner] != Kind::ClusterRole;
        if kinds[index] == Kind::ClusterRole && edges.iter().any(is_namespaced) {
            edges.retain(is_namespaced);
            edges.iter_mut().for_each(|edge| edge.blocks = false);
        }
        Member {
            kind: kinds[index],
            namespace: usize::from(random.u8(..10) == 0),
            finalizer: None,
            edges,
        }
    };
    (0..size).map(member).collect()
}

/// By name, each remaining object's state, finalizers and references.
pub(crate) type Survivors = BTreeMap<String, String>;

/// Graphs, built on one server.
pub(crate) struct Batch<'a> {
    sites: [Site; 2],
    graphs: &'a [Graph],
    things: Vec<Vec<Thing>>,
}

impl<'a> Batch<'a> {
    pub(crate) async fn build(site: &Site, graphs: &'a [Graph]) -> Self {
        let sites = [site.clone(), site.next_door().await];
        let built = stream::iter(graphs).map(|graph| graph.build(&sites));
        let things = built.buffered(8).collect().await;
        Self {
            sites,
            graphs,
            things,
        }
    }

    /// Wave 0 deletes nothing, and the one after the last takes the pins off.
    pub(crate) async fn disturb(&self, wave: usize) {
        let graphs = stream::iter(self.graphs.iter().zip(&self.things));
        let disturb = async |(graph, things): (&Graph, &Vec<Thing>)| match wave {
            0 => {}
            1..=WAVES => {
                let (member, policy) = graph.deletions[wave - 1];
                things[member].delete(policy).await;
            }
            _ => {
                for thing in things {
                    unpin(thing).await;
                }
            }
        };
        graphs.for_each_concurrent(8, disturb).await;
    }

    async fn objects(&self) -> Vec<Value> {
        let mut objects = BTreeMap::new();
        for (site, kind) in self
            .sites
            .iter()
            .flat_map(|it| KINDS.map(|kind| (it, kind)))
        {
            let list = site.space.get(&site.collection(kind).1).await.unwrap();
            for item in elements(&list["items"]) {
                let metadata = &item["metadata"];
                let name = text(&metadata["name"]);
                let is_ours = kind != Kind::ClusterRole || name.starts_with(&site.namespace);
                // kcp puts a map of its own into every namespace.
                if is_ours && name != "kube-root-ca.crt" {
                    objects.insert(text(&metadata["uid"]).to_owned(), metadata.clone());
                }
            }
        }
        objects.into_values().collect()
    }

    pub(crate) async fn names(&self) -> Vec<String> {
        let objects = self.objects().await;
        objects.iter().map(|it| text(&it["name"]).into()).collect()
    }

    /// The survivors, if by the rules nothing is left to do.
    pub(crate) async fn at_rest(&self) -> Option<Survivors> {
        let objects = self.objects().await;
        // The lists are not one snapshot.
        (restless(&objects).is_none() && objects == self.objects().await).then(|| {
            let short = |name: &Value| {
                let name = text(name);
                name[name.rfind('g').unwrap()..].to_owned()
            };
            let describe = |object: &Value| {
                let owners = elements(&object["ownerReferences"]).iter();
                let owners =
                    owners.map(|it| (short(&it["name"]), it["blockOwnerDeletion"] == true));
                let finalizers = Vec::from_iter(elements(&object["finalizers"]).iter().map(text));
                let state = (is_deleting(object), finalizers, Vec::from_iter(owners));
                (short(&object["name"]), format!("{state:?}"))
            };
            objects.iter().map(describe).collect()
        })
    }

    /// `whose` names the collector, in case it never comes to rest.
    pub(crate) async fn survivors(&self, whose: &str) -> Survivors {
        if let Some(survivors) = try_eventually(async || self.at_rest().await).await {
            return survivors;
        }
        let objects = self.objects().await;
        let stuck = restless(&objects).expect("an object that is not at rest");
        let is_its = |it: &&Graph| text(&stuck["name"]).contains(&format!("g{}-", it.seed));
        let graph = self.graphs.iter().find(is_its);
        panic!("{whose} collector leaves {stuck} in {graph:?}");
    }

    /// Panics with the first graph in which they differ.
    pub(crate) fn assert_same(&self, wave: usize, ours: &Survivors, theirs: &Survivors) {
        for graph in self.graphs {
            let prefix = format!("g{}-", graph.seed);
            let [ours, theirs] = [ours, theirs]
                .map(|all| Vec::from_iter(all.iter().filter(|it| it.0.starts_with(&prefix))));
            assert_eq!(ours, theirs, "wave {wave} of {graph:?}");
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.things.iter().map(Vec::len).sum()
    }
}

async fn unpin(thing: &Thing) {
    if elements(&thing.json["metadata"]["finalizers"]).contains(&json!(PIN)) {
        let patch = json!([
            {"op": "test", "path": "/metadata/finalizers/0", "value": PIN},
            {"op": "remove", "path": "/metadata/finalizers/0"},
        ]);
        let (space, kind) = (&thing.space, crate::support::JSON_PATCH);
        space.raw("PATCH", &thing.path, kind, patch).await.ok();
    }
}

fn is_deleting(object: &Value) -> bool {
    object["deletionTimestamp"].is_string()
}

fn waits_on(object: &Value, finalizer: &str) -> bool {
    is_deleting(object) && elements(&object["finalizers"]).contains(&json!(finalizer))
}

/// An object on which a collector has work to do.
fn restless(objects: &[Value]) -> Option<&Value> {
    let by_uid: HashMap<_, _> = objects.iter().map(|it| (text(&it["uid"]), it)).collect();
    let references = || {
        objects
            .iter()
            .flat_map(|it| elements(&it["ownerReferences"]))
    };
    let is_at_rest = |object: &Value| {
        let owners = elements(&object["ownerReferences"]);
        let is_kept = |reference: &Value| {
            by_uid.get(text(&reference["uid"])).is_some_and(|owner| {
                (owner["namespace"].is_null() || owner["namespace"] == object["namespace"])
                    && !waits_on(owner, "foregroundDeletion")
            })
        };
        if waits_on(object, "foregroundDeletion") {
            // Only a pin makes a wait last, and those are in trees.
            let is_blocked = references()
                .any(|it| it["uid"] == object["uid"] && it["blockOwnerDeletion"] == true);
            let name = text(&object["name"]);
            let graph = &name[..=name.rfind('-').unwrap()];
            let is_pinned = |it: &Value| text(&it["name"]).starts_with(graph) && waits_on(it, PIN);
            is_blocked && objects.iter().any(is_pinned)
        } else if is_deleting(object) {
            !waits_on(object, "orphan")
        } else {
            let is_invalid = object["namespace"].is_null()
                && owners.iter().any(|it| it["kind"] != "ClusterRole");
            is_invalid || owners.iter().all(is_kept)
        }
    };
    objects.iter().find(|object| !is_at_rest(object))
}
