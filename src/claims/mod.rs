//! Audits or repairs permission-claim labels. Start at [`Claims`].
//!
//! An APIExport's virtual workspace shows a claimed object only if it carries a label that is
//! computed from the claim. This module keeps those labels true to the APIBindings of each
//! workspace, or lists the ones that are not.
//!
//! ```
//! use kcp_kube::claims::Claims;
//! use kcp_kube::testing::{Claim, ExportSpec, Kcp};
//! use serde_json::json;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), kcp_kube::BoxError> {
//!     let kcp = Kcp::start().await?;
//!     let export = kcp.root().export(ExportSpec::new("backup").claim(Claim::new("", "configmaps")))?;
//!     let team = kcp.create_workspace("team")?;
//!     team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "older"}}))?;
//!     team.bind(&export)?;
//!
//!     let claims = Claims::builder(&kcp.client()?).start().await?;
//!     let problems = claims.audit().await;
//!     assert!(problems.iter().any(|problem| problem.object().is_some_and(|key| key.name() == "older")));
//!
//!     // To repair instead, until the task is dropped:
//!     tokio::spawn(claims.run());
//!     Ok(())
//! }
//! ```
//!
//! # The rule
//!
//! For each binding in the object's workspace whose export exists, a claim counts if it is
//! `Accepted`, names the object's group and plural, and its selector matches. As in kcp, the
//! binding's phase and the export's own claims play no part.
//!
//! | Part | Value |
//! | --- | --- |
//! | `H(x)` | SHA-224 of `x` as one number in base 62 (`0-9a-zA-Z`), unpadded |
//! | Key | `claimed.internal.apis.kcp.io/` and `H("<export's cluster name>:<export name>")` |
//! | Value, from kcp 0.28 | `H` of the JSON of `group`, `resource`, `"verbs":null`, `identityHash` |
//! | Value, before | `H` of the JSON of `group`, `resource`, `all`, `resourceSelector`, `identityHash` |
//! | An APIBinding itself | Its own export's key with a constant value, unless it claims `apibindings` |
//!
//! The form follows the newest APIBinding version served at the start, so restart after an upgrade
//! across 0.28. Bindings come from `Client::bindings`, unless `label_form` fixes a form, which
//! takes a watch of its own. The export's cluster comes from the binding's status. Until kcp has
//! said where an export is, no label that may be its own is removed; nor is any while the
//! workspace's bindings cannot be read. A claim on core `events` covers `events.k8s.io` too, and
//! one on token or access reviews has nothing to label.
//!
//! # Problems
//!
//! `audit()` and `problems()` name the binding behind each problem. The binding's status belongs to
//! kcp and is not written.
//!
//! | Kind | Meaning | Then |
//! | --- | --- | --- |
//! | `WrongLabel` | Found by the audit and confirmed by a live read | |
//! | `Failed` | The patch failed | Retried with the controller's backoff |
//! | `Overruled` | The reply has other labels than were sent: kcp's admission has the last word | No patch for 5 to 10 s, doubling to 1 h at most, unless other labels are wanted |
//! | `Unlistable` | A claimed resource is not served, forbidden or left out, or an object cannot be decoded | The rest goes on |

mod audit;
mod binding;
mod caches;
mod label;
mod problem;
mod reconciler;
mod repair;
mod rules;

pub use label::{LABEL_PREFIX, LabelForm, label_key};
pub use problem::{Problem, ProblemKind};
pub use reconciler::{Claims, ClaimsBuilder};
pub use rules::WrongLabel;
