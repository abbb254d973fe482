use super::{
    body,
    builder::{ObjectRef, RequestBuilder, awaits, setters},
    call::{RoutedCall, Stop},
    outcome::{Outcome, Written},
    patch::Patch,
    perform::Operation,
    router::Router,
    send_patch::PatchRequest,
};
use crate::{
    model::{Error, ErrorKind, ObjectSource, Result, parse},
    wire::transport::{JSON, Repeat},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// A create, at the version in the body's `apiVersion`. Await it for a [`Written`].
///
/// A review, such as a TokenReview, is answered and not stored. [`Written::parse`] has the reply.
///
/// It is never repeated after a lost reply; the error is then
/// [`Uncertain`](crate::ErrorKind::Uncertain).
#[must_use = "a request does nothing until it is awaited"]
pub struct Create {
    builder: RequestBuilder,
    creation: Creation,
}

struct Creation(Value);

/// The request for a whole object, which says itself what it is called and which version it has.
fn target_of(
    router: &Arc<Router>,
    source: Result<ObjectSource>,
    is_named_by_user: bool,
    body: &impl Serialize,
) -> (RequestBuilder, Value) {
    let prepare = || {
        let (source, mut body) = (Arc::new(source?), body::to_json(body)?);
        let metadata = body::metadata(&mut body)?;
        body::drop_original_version(metadata.get_mut("annotations"));
        let text = |field| {
            metadata
                .get(field)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
        };
        let object_ref = ObjectRef::Named {
            source,
            namespace: text("namespace"),
            name: text("name").unwrap_or_default(),
        };
        Ok((body::version_of(&body, &object_ref)?, object_ref, body))
    };
    match prepare() {
        Ok((version, object_ref, body)) => {
            let mut builder =
                RequestBuilder::new(router, Ok(object_ref)).named_by_user(is_named_by_user);
            builder.options.may_create = true;
            builder.options.versions = vec![version];
            (builder, body)
        }
        Err(error) => (RequestBuilder::new(router, Err(error)), Value::Null),
    }
}

/// A server-side apply by name, which may create the object.
pub(crate) fn apply(
    router: &Arc<Router>,
    source: Result<ObjectSource>,
    is_named_by_user: bool,
    body: &impl Serialize,
) -> PatchRequest {
    let (builder, body) = target_of(router, source, is_named_by_user, body);
    PatchRequest::new(builder, Patch::apply(body))
}

impl Create {
    pub(crate) fn new(
        router: &Arc<Router>,
        source: Result<ObjectSource>,
        is_named_by_user: bool,
        body: &impl Serialize,
    ) -> Self {
        let (builder, body) = target_of(router, source, is_named_by_user, body);
        Self {
            builder,
            creation: Creation(body),
        }
    }

    setters!(dry_run, field_manager, validation);
}

awaits!(Create.creation for 'static);

impl Operation for Creation {
    const VERB: &'static str = "create";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        let request = call.write(http::Method::POST, JSON, &self.0, Repeat::Never)?;
        match call.send(request).await {
            Ok(reply) if is_nameless(reply.body()) => Ok(Written {
                json: Some(reply.into_body()),
                ..call.ended(Outcome::Created)
            }),
            Err(Stop::Absent(_)) => {
                let why = "the server answered 404 for the new object";
                Err(Error::new(ErrorKind::NotFound, why).into())
            }
            reply => Ok(Written {
                outcome: Outcome::Created,
                ..call.accepted(reply?, None)?
            }),
        }
    }
}

/// Whether the reply is a review's, which is no object.
fn is_nameless(json: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Reply {
        kind: String,
        metadata: Option<Metadata>,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: Option<String>,
    }
    parse::<Reply>(json).is_ok_and(|Reply { kind, metadata }| {
        let name = metadata.and_then(|metadata| metadata.name);
        kind != "Status" && name.unwrap_or_default().is_empty()
    })
}
