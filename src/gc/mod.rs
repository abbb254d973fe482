//! Owner-reference garbage collection over all resources of all workspaces. Start at [`Collector`].
//!
//! # Rules
//!
//! An owner reference resolves in the dependent's own workspace, by group, kind and name.
//!
//! | Case | What happens |
//! | --- | --- |
//! | All owners absent | The dependent is deleted: as its own `orphan` or `foregroundDeletion` finalizer asks, else in the background |
//! | One owner lives | The dependent stays, and loses its references to owners that are absent or in foreground deletion |
//! | Owner in foreground deletion | Dependents are deleted, in the foreground if they have dependents. The owner is released when none with `blockOwnerDeletion` remains |
//! | Owner deleted with `orphan` | Dependents lose the reference, and then the owner is released |
//! | Cycle | It stays while all members live. In foreground deletion a reference is made non-blocking |
//! | Owner in another namespace | It counts as absent |
//! | Cluster-scoped dependent of a namespaced kind | It is never collected, and is reported |
//!
//! # What counts as proof
//!
//! **An owner is absent** only when a live read or list finds no object of that name, or one with
//! another UID. A stale cache, a routing 404, a 403, a timeout, a kind that is merely not served
//! and an object that a virtual workspace hides prove nothing: the dependent stays untouched. Each
//! delete requires the UID and resourceVersion on which it was decided. An owner that the cache
//! shows alive costs no read. Dependents share a read for up to 2 s, if it began after their owner
//! was first named.
//!
//! **A definition that is gone takes its objects along.** An owner is also absent when a ready
//! server does not serve its kind, and no CRD or APIBinding of its group is left unserved. For an
//! owner reference this counts only if the collector saw the owner go, since a backup may restore a
//! dependent before the CRD; otherwise the dependent stays, as in Kubernetes.
//!
//! A deletecollection of CRDs, which is how kcp empties a workspace, leaves their objects in
//! storage and in the shard's wildcard, and they are back if the CRD is made again. An owner that
//! is left behind in this way is not absent, so its dependents are held. A dependent that is left
//! behind is logged and left alone. The collector learns of this from the CRD's event, or at its
//! next start if CRDs are filtered out.
//!
//! **An owner is released** only when no informer of its workspace's resources is failing or
//! listing, and a live scan that began after its deletion shows no dependent in the way. A scan is
//! a fresh discovery and a live metadata list of every resource of the workspace, shared by all
//! owners that wait there. An owner needs no new scan if one from the last 5 s showed only
//! dependents that the collector has since released and seen go, and the cache shows no other. A
//! group or resource that cannot be read, or a CRD that serves no version, holds those owners and
//! is named. Background collection goes on meanwhile. Through a virtual workspace no scan is
//! complete, so nothing is released.
//!
//! Whatever is held is logged, listed by `Collector::holds`, and looked at again at least once in
//! each `recheck_interval`. The exception is an owner that only waits for its dependents'
//! finalizers. Events tell when they go, and in case a watch is silent, one dependent is read every
//! four intervals.
//!
//! By default a workspace or shard whose requests hang holds up no other, as in any
//! [controller](crate::controller#when-reconciles-hang). An explicit `concurrency` is a hard total,
//! which they can use up.
//!
//! # What it costs
//!
//! A scan costs a request for each group, version and resource of the workspace, and a foreground
//! deletion usually takes two. A chain takes one more for each link that has another controller's
//! finalizer or lies in another workspace. While an unreadable resource holds owners back, each
//! recheck takes a scan.
//!
//! # Choosing resources
//!
//! `include` and `exclude` take a resource (`widgets.example.io`) or a group (`*.example.io`, and
//! `*.` for the core group). The collector neither watches nor writes what they leave out. It still
//! reads it: such an object counts as an owner, by a live read at each recheck, and as a dependent
//! it holds up its owner. Scans therefore need the right to list everything. Events are served
//! under two names, so leave out both `events` and `*.events.k8s.io`.
//!
//! # Owners in another workspace
//!
//! kcp's collector takes an owner reference to another workspace for a dangling one, and deletes
//! the dependent. Name such owners in an annotation instead:
//!
//! ```yaml
//! metadata:
//!   annotations:
//!     kcp-kube.io/owners: |
//!       [{"cluster": "2x7kq9m1c4hw8b3z", "apiVersion": "example.io/v1", "kind": "Widget",
//!         "namespace": "default", "name": "shop", "uid": "8c1f…", "blockOwnerDeletion": true}]
//! ```
//!
//! It counts only for pairs on the allow list: `allow(owners, dependents)`. Allowing a pair lets
//! the dependents' tenant learn whether an owner exists, and delay its deletion. An annotation that
//! is malformed or not allowed keeps its object, holds up no owner that it names, and is reported.
//!
//! - Both workspaces must be in the collector's source. If the dependents' workspace is deleted or
//!   out of reach, the owners are not released until the pair leaves the list.
//! - Only an owner that is gone from a living workspace counts. kcp empties a workspace before it
//!   removes it, so the collector reads the LogicalCluster after the owner. If that is being
//!   deleted, gone or unreadable, the dependents stay. Through an export's virtual workspace, this
//!   takes a claim on `logicalclusters`.
//! - Unbinding an API deletes its objects in a living workspace, and so does deleting a CRD. Their
//!   dependents elsewhere go.
//! - kcp's collector ignores the annotation. It deletes an object whose ordinary owners are all
//!   gone, and may release an owner before this one has reached its dependents elsewhere. An
//!   `orphan` deletion is then still honoured if this collector saw it and has not restarted since;
//!   otherwise it looks like a background deletion. To be sure, remove the annotation first.
//!
//! # Dry run
//!
//! `Collector::plan` applies the rules to a model until nothing moves, and only reads. Each entry
//! is a `delete`, `detach`, `unblock`, `release` or `keep` with its reason. The cascade stops at
//! other controllers' finalizers, and leaves out the contents of a namespace or CRD that would be
//! deleted.
//!
//! # Differences from Kubernetes
//!
//! | Case | kube-controller-manager | This collector |
//! | --- | --- | --- |
//! | The reference's version is no longer served | Never collects the dependent | Resolves the kind at a served version |
//! | The owner's read gives a routing 404 | Takes the owner for absent | Keeps the dependent |
//! | A resource cannot be listed | Releases owners by what its cache shows | Holds that workspace's owners |
//! | All members of a cycle are in foreground deletion at once | They wait for ever | Breaks the cycle |
//! | A dependent was released from foreground deletion, but has another finalizer | Until it restarts, takes that for a cycle and makes the owner non-blocking | Leaves the owner blocking |
//! | Events | Ignored | Collected |
//!
//! `docs/stored-format.md` lists what it writes into clusters.

// In layers: a module uses only those of earlier groups.
mod hold;
mod recent;
mod reference;

mod node;

mod graph;
mod rules;

mod cache;
mod plan;
mod reader;
mod source;

mod context;

mod mutation;
mod owners;
mod scan;

mod collect;
mod simulation;

mod blocked;

mod release;

mod reconciler;

mod collector;

pub use collector::Collector;
pub use hold::{Hold, HoldKind, Holds};
pub use plan::{Effect, Plan, PlanEntry};
pub use reference::OWNERS_ANNOTATION;
