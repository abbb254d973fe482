//! A kcp that runs inside your test, and a harness for a real one. Start at [`TestKcp`] for a test
//! that runs on both, at [`Kcp`] for the embedded server's shortcuts and faults, and at [`RealKcp`]
//! to kill and restart a real one.
//!
//! The embedded server needs no program and no network but loopback, and stops when its last handle
//! is dropped.
//!
//! ```
//! use kcp_kube::testing::{Crd, Kcp};
//! use serde_json::json;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kcp = Kcp::start_strict().await?;
//!     let team = kcp.create_workspace("team")?;
//!     team.install(Crd::new("example.io", "widgets", "Widget").versions(["v2", "v1"]))?;
//!     team.create(json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}}))?;
//!
//!     // Run the code under test with `kcp.client()?` here, then look at what it did.
//!     let widget = team.get("widgets.example.io", "default/a")?;
//!     assert_eq!(widget["apiVersion"], "example.io/v2");
//!     Ok(())
//! }
//! ```
//!
//! `Kcp::start_strict()` answers as a real kcp does, also where that is awkward. `Kcp::start()`
//! gives a lenient server, which lacks everything under [What to expect of
//! kcp](#what-to-expect-of-kcp) and is there for tests written against it.
//!
//! A `Workspace`'s shortcuts (`create`, `get`, `list`, `update`, `patch`, `delete` and others) take
//! and return JSON. A key is `namespace/name`, and `patch` is a merge patch. The shortcuts run the
//! same logic as requests, but meet no faults and stay out of `kcp.requests()`, the request log.
//! kcp's controllers run to completion within each write, so there is nothing to wait for. To wait
//! for your own controller, use a [waiter](crate::wait):
//! `kcp.client()?.workspace("root:team")?.wait(timeout)`. That `kcp_kube::Workspace` is the
//! client's handle, and another type than `testing::Workspace`.
//!
//! # Connecting
//!
//! | Call | Gives |
//! | --- | --- |
//! | `kcp.client()` | This crate's client, as the root shard's admin |
//! | `config()` of a `Kcp`, `Shard` or `Workspace` | The admin's `kube::Config` |
//! | `kube_client()` of the same | A `kube::Client` without a socket, for tests on paused tokio time |
//! | `write_kubeconfig(path)` of a `Kcp` or `Workspace` | A kubeconfig, for kubectl or your own program |
//! | `kcp.workspace_admin_config()` | Like kcp's user `kcp-admin`: every workspace of the root shard; 403 on `/clusters/*` and on other names |
//! | `workspace.provider_config()` | Rights to that workspace and its exports' virtual workspaces; 403 elsewhere. Pass it to `Client::from_config` |
//! | `kcp.front_proxy_config()` | The workspaces of all shards; 403 on `/clusters/*` |
//!
//! # Providers and shards
//!
//! ```
//! use kcp_kube::testing::{Claim, Crd, ExportSpec, Kcp};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kcp = Kcp::start_strict().await?;
//!     let spec = ExportSpec::new("widgets")
//!         .resource(Crd::new("example.io", "widgets", "Widget").status())
//!         .claim(Claim::new("", "configmaps"));
//!     let export = kcp.create_workspace("provider")?.export(spec)?;
//!     assert!(export.urls().is_empty());
//!
//!     let shard = kcp.add_shard("second").await?;
//!     shard.create_workspace("consumer")?.bind(&export)?;
//!     assert_eq!(export.urls(), [export.url(&shard)]);
//!     Ok(())
//! }
//! ```
//!
//! The same objects can be written over HTTP. A `Shard` can be killed, revived and removed, can
//! require a token, and can adopt a workspace from another shard. Where kcp's releases differ, you
//! choose:
//!
//! | Call on `Kcp` | Default | Alternative |
//! | --- | --- | --- |
//! | `set_no_binding` | A virtual workspace without bindings gives an empty list and a silent watch | 404, as up to 0.32.3. This is the lenient server's default |
//! | `set_claim_label_form` | The labels of 0.28 and later | Those of earlier releases |
//! | `set_claim_admission` | Each create and update overwrites claim labels | They are stored as written |
//! | `set_legacy_export_urls` | An export gets an endpoint slice | It gets `status.virtualWorkspaces`, as before 0.28 |
//!
//! # What to expect of kcp
//!
//! Code that works against a plain Kubernetes server often trips over these. The strict server does
//! all of them.
//!
//! | Topic | What happens |
//! | --- | --- |
//! | A new workspace | If its type is or extends `universal`, it has the namespaces `default` and `kube-system`, each with the ConfigMap `kube-root-ca.crt` and a ServiceAccount, and two APIBindings. Otherwise it has only its type's default bindings. An export adds `kcp-system` with its identity Secret |
//! | Workspace objects | Workspaces and WorkspaceTypes are served. A type's initializer and terminator hold a workspace back, and have their virtual workspaces. These answer 500 for the content of a workspace that a shard's admin has made, unless the type grants permissions |
//! | Schemas | An APIResourceSchema needs its `listKind`, a name that ends in its resource's, and cannot be changed |
//! | Deleting a workspace | It waits for terminators and finalizers. Afterwards its path gives 404 and its name 403 |
//! | A name that the shard does not host | The shard's admin sees an empty workspace, and can create cluster-scoped objects in it |
//! | Wildcards | They include `system:*` clusters. Where workspaces define one plural with different kinds or scopes, the first definition hides objects of the others |
//! | Paging a shard's wildcard metadata list | Objects are lost if the resource has several identities, or is both bound and a CRD |
//! | An inactive workspace | While its LogicalCluster has the annotation `core.kcp.io/inactive=true`, its shard's wildcards fail |
//! | Binding | A binding made by a request is `Bound` two requests before its API is served. One that names a missing export is refused |
//! | Claims | Objects that are older than the binding become visible. A claimed resource that nobody has bound gives a list without a resourceVersion and a silent watch |
//! | Apply through a virtual workspace | It is stored as an update, so the next changed apply conflicts with it, and a field that is left out stays |
//! | Versions with different schemas | A write keeps only the fields that both the URL's version and the storage version have. Unchanged parts are not validated |
//! | A dropped version in `managedFields` | An apply gets 500, and any other write wipes them |
//! | An unserved version in a binding's `storageVersions` | The deletion of the binding, and so of its workspace, hangs until that list is trimmed |
//! | Writes | The first write after a create makes a new resourceVersion, even if it changes nothing. Patterns are checked. Deprecated versions give warnings. Token and access reviews are answered |
//! | Owner references | Dependents are collected. `kcp.set_garbage_collection(false)` turns that off |
//!
//! Some states of kcp pass within seconds. Here they last until the test ends them, so that no test
//! has to sleep.
//!
//! | From | Until | Meanwhile |
//! | --- | --- | --- |
//! | `shard.restart()` | `shard.finish_startup()` | `/readyz` gives 500, every workspace path 404, a provider 403, and discovery lacks all bound APIs |
//! | `kcp.hold_bindings()` | `kcp.release_bindings()` | New bindings are `Bound` but not served, and older ones keep their old schemas |
//! | `export.withdraw_urls()` | `export.restore_urls()` | The export's slices are empty and look healthy, while the URLs still serve |
//!
//! ```
//! use kcp_kube::testing::Kcp;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kcp = Kcp::start_strict().await?;
//!     kcp.create_workspace("team")?;
//!     let discovery = || http::Request::get("/clusters/root:team/api").body(Vec::new());
//!
//!     kcp.root_shard().restart();
//!     assert!(kcp.kube_client().request_text(discovery()?).await.is_err());
//!     kcp.root_shard().finish_startup();
//!     assert!(kcp.kube_client().request_text(discovery()?).await.is_ok());
//!     Ok(())
//! }
//! ```
//!
//! # Faults
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kcp_kube::testing::{Fault, Kcp, Verb};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let kcp = Kcp::start_strict().await?;
//!     let maps: kube::Api<ConfigMap> = kube::Api::default_namespaced(kcp.root().kube_client());
//!     let fault = kcp.inject(Fault::status(500).on_verb(Verb::List).on_resource("configmaps").times(1));
//!
//!     assert!(maps.list(&Default::default()).await.is_err());
//!     assert!(maps.list(&Default::default()).await.is_ok());
//!     assert_eq!(fault.fired(), 1);
//!     Ok(())
//! }
//! ```
//!
//! | To break | Use |
//! | --- | --- |
//! | Any request | `Fault::status`, `text`, `raw`, `delay`, `hang`, `disconnect`, `lost_reply` |
//! | New watches | `Fault::closed_watch`, `silent_watch`, `watch_error`, `streaming_list_refused`, `streaming_list_error` |
//! | Open watches | `kcp.cut_watches()`, `close_watches()`, `silence_watches()`, `fail_watches(code)` |
//! | Resuming and paging | `kcp.compact()`, `Fault::expired_continue`, `too_large_resource_version` |
//! | One API | `Fault::broken_crd`, `broken_discovery` |
//! | One object | `workspace.corrupt(resource, key)`, undone by `heal` |
//!
//! `kcp.open_watches()` and `kcp.open_connections()` show what the code under test has left open.
//!
//! # Where it still differs from kcp
//!
//! | Topic | The strict server |
//! | --- | --- |
//! | Protocol | Plain HTTP and JSON. No YAML, tables or OpenAPI schemas. Protobuf only in `kubectl create` of a namespace, ConfigMap, Secret or ServiceAccount |
//! | Rights | No RBAC. A request without a token is the shard admin's, unless the shard requires one. A review allows the caller everything and others nothing |
//! | Timing | Controllers finish within each write. A new workspace never answers 403 and serves kcp's own APIs at once, and a new resource never answers 429 |
//! | Paging | Where kcp loses and doubles objects once it has run for some minutes, every page after the first is always empty |
//! | A forged `kcp.io/original-api-version` | A wildcard shows it only when asked at the stored version, while kcp may show it at any |
//! | Validation | Types, `required`, `enum`, `minimum`, `maximum`, `pattern` and defaults. No CEL or webhooks. Built-ins and kcp's own objects are barely checked |
//! | Server-side apply | Lists are atomic, except finalizers and owner references. Objects made by shortcuts start without `managedFields` |
//! | Versions | An object that is stored at a dropped version stays readable. Any admin may trim `storageVersions`, and serving the version again does not release a binding |
//! | Subresources | Only `status` |
//! | Events | The core group and `events.k8s.io` are stored apart |
//! | Workspaces | The types `root:universal` and `root:organization` can be used, but have no objects. A type's limits and permissions are not enforced. A workspace lands on its parent's shard, unless its selector has the label `name`. No mounts. What kcp puts into a namespace does not come back once it is deleted |
//! | Exports | A new identity hides the old objects at once, while kcp may go on serving them. A partition takes in all shards. No permission policies, cached resources or virtual workspaces of other kinds |
//! | History | The last 10,000 changes of each resource on a shard. A watch or continue token that is further behind gets 410 |
//!
//! The lenient server also has no garbage collection, hides a claimed object that predates its
//! binding until the next write, and deletes a workspace whatever its finalizers.

mod api;
mod controllers;
mod crd;
mod either;
mod error;
mod export_spec;
mod handles;
mod json;
mod names;
mod real;
mod settings;
mod state;
mod wire;

pub use crd::Crd;
pub use either::{TestKcp, TestWorkspace};
pub use error::{Error, Result};
pub use export_spec::{Claim, ExportSpec};
pub use handles::export::Export;
pub use handles::kcp::Kcp;
pub use handles::shard::Shard;
pub use handles::workspace::Workspace;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use real::process;
pub use real::{RealKcp, RealShard, RealWorkspace};
pub use settings::{ClaimLabelForm, NoBinding};
pub use wire::fault::{Fault, InjectedFault};
pub use wire::log::LoggedRequest;
pub use wire::request::Verb;
