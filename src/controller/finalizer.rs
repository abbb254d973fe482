use super::action::{Action, Failure};
use crate::{client::Client, model::Object, routing::verbs::Outcome};

/// Which half of a reconciler [`finalizer`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finalize {
    /// The object is alive and has the finalizer: bring the world in line with it.
    Apply,
    /// The object is being deleted: undo what `Apply` did. This may be asked more than once.
    Cleanup,
}

/// Holds the finalizer `name` on `object` from before the first [`Finalize::Apply`] until a
/// [`Finalize::Cleanup`] answers [`Action::await_change`]. A clean-up that fails, or that answers
/// [`Action::requeue`] because it is not done yet, keeps the finalizer.
///
/// `Cleanup` may run **without any `Apply`**, as when the object is deleted just after it got the
/// finalizer, and again after it succeeded. So it must accept that there is nothing to undo. It is
/// missed if somebody else removes the finalizer; `name` must be this controller's alone.
///
/// Adding the finalizer changes the object's resourceVersion, so a write with `if_unchanged` in
/// that first `Apply` reports [`Outcome::Changed`].
///
/// It fails if `reconcile` does, or if the finalizer cannot be added (no `Apply` runs) or removed.
///
/// ```
/// use kcp_kube::controller::{Action, Failure, Finalize, Request, finalizer};
///
/// async fn reconcile(client: kcp_kube::Client, request: Request) -> Result<Action, Failure> {
///     let Some(widget) = request.object() else { return Ok(Action::await_change()) };
///     finalizer(&client, "example.io/storage", widget, |step| async move {
///         match step {
///             Finalize::Apply => println!("provide storage for {}", widget.key()),
///             Finalize::Cleanup => println!("free the storage of {}", widget.key()),
///         }
///         Ok(Action::await_change())
///     })
///     .await
/// }
/// ```
pub async fn finalizer<F>(
    client: &Client,
    name: &str,
    object: &impl AsRef<Object>,
    reconcile: impl FnOnce(Finalize) -> F,
) -> Result<Action, Failure>
where
    F: Future<Output = Result<Action, Failure>>,
{
    let object = object.as_ref();
    match (object.is_deleting(), object.has_finalizer(name)) {
        (false, true) => reconcile(Finalize::Apply).await,
        (false, false) => {
            let written = client.edit_metadata(object).add_finalizer(name).await?;
            let is_held = matches!(written.outcome(), Outcome::Updated | Outcome::Unchanged)
                && !written.object().is_some_and(Object::is_deleting);
            if !is_held {
                // The store is behind, and its next event brings the key back.
                return Ok(Action::await_change());
            }
            reconcile(Finalize::Apply).await
        }
        (true, true) => {
            let action = reconcile(Finalize::Cleanup).await?;
            if action == Action::await_change() {
                client.edit_metadata(object).remove_finalizer(name).await?;
            }
            Ok(action)
        }
        (true, false) => Ok(Action::await_change()),
    }
}
