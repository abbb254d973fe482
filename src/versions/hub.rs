//! A hub type, and the conversions between it and the types of the other versions. No I/O.

use super::definition::version_of;
use crate::{BoxError, Client, Error, ErrorKind, Object, Result, Update};
use kube::core::{
    ObjectMeta, Status,
    conversion::{ConversionRequest, ConversionResponse, ConversionReview},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;
use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref};

/// The one type that a reconciler is written for, whichever version an object has.
///
/// ```
/// # use kube::core::ObjectMeta;
/// # macro_rules! widget { ($name:ident, $version:literal, $field:ident) => {
/// #     #[derive(Clone, serde::Serialize, serde::Deserialize)]
/// #     struct $name { metadata: ObjectMeta, $field: i64 }
/// #     impl k8s_openapi::Resource for $name {
/// #         const API_VERSION: &str = concat!("example.io/", $version);
/// #         const GROUP: &str = "example.io"; const KIND: &str = "Widget";
/// #         const VERSION: &str = $version; const URL_PATH_SEGMENT: &str = "widgets";
/// #         type Scope = k8s_openapi::NamespaceResourceScope;
/// #     }
/// #     impl k8s_openapi::Metadata for $name {
/// #         type Ty = ObjectMeta;
/// #         fn metadata(&self) -> &ObjectMeta { &self.metadata }
/// #         fn metadata_mut(&mut self) -> &mut ObjectMeta { &mut self.metadata }
/// #     }
/// # }}
/// # widget!(WidgetV1, "v1", size);
/// # widget!(WidgetV2, "v2", replicas);
/// use kcp_kube::versions::{Conversions, Hub};
/// use serde_json::json;
///
/// impl From<WidgetV1> for WidgetV2 {
///     fn from(old: WidgetV1) -> Self { Self { metadata: old.metadata, replicas: old.size } }
/// }
/// impl From<WidgetV2> for WidgetV1 {
///     fn from(new: WidgetV2) -> Self { Self { metadata: new.metadata, size: new.replicas } }
/// }
/// impl Hub for WidgetV2 {
///     fn conversions() -> Conversions<Self> { Conversions::new().spoke::<WidgetV1>() }
/// }
///
/// let old = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "size": 3});
/// assert_eq!(WidgetV2::conversions().convert(old, "v2")?["replicas"], 3);
/// # Ok::<(), kcp_kube::Error>(())
/// ```
pub trait Hub:
    kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone + Send + Sync + 'static
{
    /// Names the type of each other version.
    fn conversions() -> Conversions<Self>;
}

pub(super) type Edit<'a, H> = Box<dyn FnMut(&mut H) -> Result<(), BoxError> + Send + 'a>;

/// The conversions between a [`Hub`] and each of its spokes.
pub struct Conversions<H> {
    spokes: Vec<Spoke<H>>,
}

pub(super) struct Spoke<H> {
    version: Cow<'static, str>,
    pub(super) to_hub: fn(&Value) -> Result<H>,
    pub(super) from_hub: fn(H) -> Result<Value>,
    pub(super) update: for<'a> fn(&Client, &Object, Edit<'a, H>) -> Update<'a>,
}

impl<H: Hub> Default for Conversions<H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<H: Hub> Conversions<H> {
    /// Knows only the hub's own version.
    pub fn new() -> Self {
        Self { spokes: Vec::new() }.spoke::<H>()
    }

    /// Adds the version of `S`, which converts to and from the hub by `From` or `TryFrom`. The
    /// metadata is carried over as it is, whatever they do with it.
    #[must_use]
    pub fn spoke<S>(mut self) -> Self
    where
        S: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned + 'static,
        S: TryFrom<H, Error: Into<BoxError>> + TryInto<H, Error: Into<BoxError>>,
    {
        self.spokes.push(Spoke {
            version: S::version(&()),
            to_hub: to_hub::<H, S>,
            from_hub: from_hub::<H, S>,
            update: |client, object, mut edit| {
                client.update_typed(object, move |it: &mut ViaSpoke<H, S>| edit(&mut it.0))
            },
        });
        self
    }

    pub(super) fn at(&self, version: &str) -> Result<&Spoke<H>> {
        let spoke = self.spokes.iter().find(|spoke| spoke.version == version);
        spoke.ok_or_else(|| {
            let message = format!(
                "the hub {} has no type for the version {version:?}",
                H::kind(&())
            );
            Error::new(ErrorKind::VersionNotServed, message)
        })
    }

    fn read(&self, object: &Value) -> Result<H> {
        let version = version_of(object["apiVersion"].as_str().unwrap_or_default());
        (self.at(version)?.to_hub)(object)
    }

    /// Converts a whole object to `version`, such as `v2`. Its metadata stays exactly as it is.
    pub fn convert(&self, mut object: Value, version: &str) -> Result<Value> {
        let api_version = match &*H::group(&()) {
            "" => version.to_owned(),
            group => format!("{group}/{version}"),
        };
        if object["apiVersion"] == api_version {
            return Ok(object);
        }
        let mut converted = (self.at(version)?.from_hub)(self.read(&object)?)?;
        converted["apiVersion"] = api_version.into();
        for field in ["kind", "metadata"] {
            converted[field] = object[field].take();
        }
        Ok(converted)
    }

    /// Answers a conversion webhook's request. Only a webhook protects tenants' own writes; serving
    /// it is up to the caller.
    pub fn review(&self, review: ConversionReview) -> ConversionReview {
        let Ok(mut request) = ConversionRequest::from_review(review) else {
            let failure = Status::failure("the review has no request", "BadRequest");
            return ConversionResponse::invalid(failure).into_review();
        };
        let (objects, version) = (
            std::mem::take(&mut request.objects),
            version_of(&request.desired_api_version),
        );
        let converted: Result<_> = objects
            .into_iter()
            .map(|it| self.convert(it, version))
            .collect();
        let response = ConversionResponse::for_request(request);
        match converted {
            Ok(objects) => response.success(objects),
            Err(error) => response.failure(Status::failure(&error.to_string(), "ConversionFailed")),
        }
        .into_review()
    }
}

impl<H> fmt::Debug for Conversions<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.spokes.iter().map(|it| &it.version))
            .finish()
    }
}

fn to_hub<H: Hub, S>(object: &Value) -> Result<H>
where
    S: kube::Resource<DynamicType = ()> + DeserializeOwned + TryInto<H, Error: Into<BoxError>>,
{
    let version = S::version(&());
    // serde's own message may quote a value.
    let spoke: S = serde_path_to_error::deserialize(object).map_err(|error| {
        let message = format!(
            "the field {} does not fit the type of {version}",
            error.path().to_string().escape_debug()
        );
        Error::new(ErrorKind::Decode, message)
    })?;
    let metadata = spoke.meta().clone();
    let context = |error: Error| error.context(format_args!("convert from {version}"));
    let mut hub: H = spoke.try_into().map_err(Error::callback).map_err(context)?;
    *hub.meta_mut() = metadata;
    Ok(hub)
}

fn from_hub<H: Hub, S>(hub: H) -> Result<Value>
where
    S: kube::Resource<DynamicType = ()> + Serialize + TryFrom<H, Error: Into<BoxError>>,
{
    let context = |error: Error| error.context(format_args!("convert to {}", S::version(&())));
    let metadata = hub.meta().clone();
    let mut spoke = S::try_from(hub).map_err(Error::callback).map_err(context)?;
    *spoke.meta_mut() = metadata;
    let json = serde_json::to_value(spoke).ok().filter(Value::is_object);
    json.ok_or_else(|| {
        context(Error::new(
            ErrorKind::InvalidInput,
            "its type is no JSON object",
        ))
    })
}

/// An object of any version that `H` has a type for, converted to `H`. It dereferences to `H`.
#[derive(Clone, Debug)]
pub struct AsHub<H>(H);

impl<H> Deref for AsHub<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.0
    }
}

impl<'de, H: Hub> Deserialize<'de> for AsHub<H> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hub = H::conversions().read(&Value::deserialize(deserializer)?);
        hub.map(Self).map_err(serde::de::Error::custom)
    }
}

/// A hub that is read and written as `S`. A typed update carries over only the difference between
/// two such writes, so whatever the conversions drop stays as it is.
struct ViaSpoke<H, S>(H, PhantomData<fn() -> S>);

impl<'de, H: Hub, S> Deserialize<'de> for ViaSpoke<H, S>
where
    S: kube::Resource<DynamicType = ()> + DeserializeOwned + TryInto<H, Error: Into<BoxError>>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let hub = to_hub::<H, S>(&Value::deserialize(deserializer)?);
        Ok(Self(hub.map_err(serde::de::Error::custom)?, PhantomData))
    }
}

impl<H: Hub, S> Serialize for ViaSpoke<H, S>
where
    S: kube::Resource<DynamicType = ()> + Serialize + TryFrom<H, Error: Into<BoxError>>,
{
    fn serialize<T: Serializer>(&self, serializer: T) -> Result<T::Ok, T::Error> {
        let json = from_hub::<H, S>(self.0.clone()).map_err(serde::ser::Error::custom)?;
        json.serialize(serializer)
    }
}

impl<H: Hub, S: kube::Resource<DynamicType = ()>> kube::Resource for ViaSpoke<H, S> {
    type DynamicType = ();
    type Scope = S::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        S::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        S::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        S::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        S::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
