use super::{
    dispatcher::run_controller,
    spec::{ControllerSpec, Reconciler},
};
use crate::model::Result;
use futures_util::{FutureExt, future::BoxFuture};
use std::{
    pin::Pin,
    task::{Context, Poll},
};

/// A controller with its reconciler: await it, or spawn it.
///
/// It ends with `Ok` after a [graceful shutdown](super::Controller::graceful_shutdown_on). It
/// fails if a mapper or predicate panics, or if for 5 s all endpoints refuse an informer's first
/// list for a reason that waiting does not cure, such as 401 or 403 from a server that is ready.
/// Dropping it cancels running reconciles.
#[must_use = "a controller does nothing until it is awaited"]
pub struct Run {
    pub(super) unstarted: Option<(ControllerSpec, Reconciler)>,
    started: Option<BoxFuture<'static, Result<()>>>,
}

impl Run {
    pub(super) fn new(spec: ControllerSpec, reconciler: Reconciler) -> Self {
        Self {
            unstarted: Some((spec, reconciler)),
            started: None,
        }
    }
}

impl Future for Run {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some((spec, reconciler)) = self.unstarted.take() {
            self.started = Some(run_controller(spec, reconciler).boxed());
        }
        self.started
            .as_mut()
            .map_or(Poll::Pending, |run| run.poll_unpin(context))
    }
}

debug_summary!(Run);
