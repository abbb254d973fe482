use super::retry::RetryPolicy;
use crate::{
    client::Workspace,
    model::{Resource, Result},
    routing::verbs::Written,
};
use futures_util::future::BoxFuture;
use serde_json::Value;

/// A server-side apply that is repeated until it works; see [`Waiter::apply`](super::Waiter::apply).
#[must_use = "a request does nothing until it is awaited"]
pub struct Apply {
    pub(super) workspace: Workspace,
    pub(super) policy: RetryPolicy,
    pub(super) input: Result<(Resource, Value)>,
    pub(super) force: bool,
    pub(super) field_manager: Option<String>,
}

impl Apply {
    /// Takes over fields that other field managers own. Otherwise those fail the apply at once.
    pub fn force(mut self) -> Self {
        self.force = true;
        self
    }

    /// Replaces the [client's field manager](crate::ClientBuilder::field_manager).
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = Some(name.into());
        self
    }
}

impl IntoFuture for Apply {
    type Output = Result<Written>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (resource, body) = self.input.map_err(|error| error.context("apply"))?;
            let goal = format!("an apply to {resource} in {}", self.workspace.scope());
            let attempt = || {
                let mut request = self.workspace.apply(resource.clone(), &body);
                if self.force {
                    request = request.force();
                }
                if let Some(name) = &self.field_manager {
                    request = request.field_manager(name);
                }
                request.into_future()
            };
            self.policy.retry(goal, attempt).await
        })
    }
}
