//! Joins the routing decision to the discovery map.

use crate::{
    discovery::Discovery,
    error::Result,
    name::Origin,
    object::Object,
    route::{Annotation, Question, Route},
    transport::Transport,
};
use std::sync::Arc;

/// What every request of one client shares.
pub(crate) struct Router {
    pub(crate) transport: Arc<Transport>,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) field_manager: String,
}

impl Router {
    /// The route, if it is cached and takes no judgement.
    #[inline]
    pub(crate) fn direct(&self, object: &Object) -> Option<Route> {
        let (origin, annotation) = (object.origin(), object.original_api_version());
        let namespaced = object.namespace().is_some();
        self.discovery.peek(&origin.group_key, |api| {
            Route::direct(api, &origin.resource, annotation, namespaced)
        })
    }

    pub(crate) async fn route(&self, object: &Object, handles: &[String]) -> Result<Route> {
        if let Some(route) = handles.is_empty().then(|| self.direct(object)).flatten() {
            return Ok(route);
        }
        let origin = object.origin();
        let annotation = Annotation::read(object.original_api_version(), origin.resource.group());
        if annotation == Annotation::Ignored {
            self.discovery.count_ignored_annotation();
            tracing::warn!(object = %object.key(), "ignoring kcp.io/original-api-version, which is malformed or names another group");
        }
        let namespaced = Some(object.namespace().is_some());
        self.decide(
            origin,
            Question {
                resource: &origin.resource,
                annotation,
                namespaced,
                handles,
            },
        )
        .await
    }

    /// The route for a request that is not about an observed object.
    pub(crate) async fn route_by_name(
        &self,
        origin: &Origin,
        namespaced: Option<bool>,
        handles: &[String],
    ) -> Result<Route> {
        let question = Question {
            resource: &origin.resource,
            annotation: Annotation::Absent,
            namespaced,
            handles,
        };
        self.decide(origin, question).await
    }

    async fn decide(&self, origin: &Origin, question: Question<'_>) -> Result<Route> {
        self.discovery
            .ask(&origin.group_key, question, |known| question.decide(known))
            .await
    }
}
