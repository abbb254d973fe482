use super::{
    body,
    builder::{RequestBuilder, awaits, setters},
    call::{RoutedCall, Stop},
    outcome::{Outcome, Written},
    overlay::overlay,
    perform::Operation,
};
use crate::{
    model::{BoxError, Error, ErrorKind, Result, parse},
    wire::transport::{JSON, Repeat},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

/// What says which object a PUT is for, and guards it.
const FIXED: [&str; 6] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
];

/// An UPDATE: read the whole object at its real version, edit it, and put it back. Await it for
/// a [`Written`].
///
/// After a conflict the edit runs again on the newer object. If it changes nothing, nothing is
/// sent. If the reply to the PUT is lost and somebody has written since, the error is
/// [`Uncertain`](crate::ErrorKind::Uncertain), so that no edit is applied twice.
#[must_use = "a request does nothing until it is awaited"]
pub struct Update<'a> {
    builder: RequestBuilder,
    edit: Edit<'a>,
}

type EditFn<'a> = dyn FnMut(&mut Value, &str) -> Result<(), BoxError> + Send + 'a;

pub(super) struct Edit<'a>(Box<EditFn<'a>>);

impl<'a> Update<'a> {
    pub(crate) fn new(
        builder: RequestBuilder,
        edit: impl FnMut(&mut Value, &str) -> Result<(), BoxError> + Send + 'a,
    ) -> Self {
        Self {
            builder,
            edit: Edit(Box::new(edit)),
        }
    }

    pub(crate) fn typed<K>(
        mut builder: RequestBuilder,
        edit: impl FnMut(&mut K) -> Result<(), BoxError> + Send + 'a,
    ) -> Self
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    {
        builder.require_type::<K>();
        let edit = Edit::typed(edit);
        Self { builder, edit }
    }

    setters!(
        dry_run,
        if_unchanged,
        subresource,
        status,
        versions,
        field_manager,
        validation
    );
}

awaits!(Update<'a>.edit for 'a);

impl Operation for Edit<'_> {
    const VERB: &'static str = "update";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        call.object_ref.guard()?;
        loop {
            let json = call.send(call.request()?).await?.into_body();
            let live = call.observed(&json)?;
            if call.is_changed(&live) {
                return Ok(call.ended(Outcome::Changed));
            }
            let edit = |json: &mut Value| self.apply(json, call.route.version());
            let Some(edited) = edited(&parse(&json)?, edit)? else {
                return Ok(call.written(Outcome::Unchanged, live, json));
            };
            let request = call.write(http::Method::PUT, JSON, &edited, Repeat::Guarded)?;
            let before = Some(live.resource_version()).filter(|_| !call.options.dry_run);
            match call.send(request).await {
                Err(Stop::Refused { error, .. }) if error.kind() == ErrorKind::Conflict => {
                    call.pause(error).await?;
                }
                reply => return call.accepted(reply?, before),
            }
        }
    }
}

impl<'a> Edit<'a> {
    pub(super) fn typed<K>(mut edit: impl FnMut(&mut K) -> Result<(), BoxError> + Send + 'a) -> Self
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned + Serialize,
    {
        Self(Box::new(move |raw, version| {
            if version != K::version(&()) {
                let why = "a typed update can only be made at its type's version";
                return Err(Error::invalid(why).into());
            }
            let mut typed: K = parse(raw.to_string().as_bytes())?;
            let before = body::to_json(&typed)?;
            edit(&mut typed)?;
            overlay(raw, &before, &body::to_json(&typed)?);
            Ok(())
        }))
    }

    pub(super) fn apply(&mut self, json: &mut Value, version: &str) -> Result<()> {
        (self.0)(json, version).map_err(Error::callback)
    }
}

/// The body to put, or `None` if `edit` changed nothing.
pub(super) fn edited(
    before: &Value,
    edit: impl FnOnce(&mut Value) -> Result<()>,
) -> Result<Option<Value>> {
    if before["kind"] == "PartialObjectMetadata" {
        return Err(Error::decode(
            "the server answered with metadata alone, and putting that back would wipe the object",
        ));
    }
    let mut after = before.clone();
    edit(&mut after)?;
    let is_changed = |field: &&&str| before.pointer(field) != after.pointer(field);
    if let Some(field) = FIXED.iter().find(is_changed) {
        return Err(Error::invalid(format!("an edit may not change {field}")));
    }
    if after == *before {
        return Ok(None);
    }
    body::drop_original_version(after.pointer_mut("/metadata/annotations"));
    Ok(Some(after))
}
