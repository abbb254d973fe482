use super::{
    body,
    builder::{RequestBuilder, awaits, setters},
    call::{RoutedCall, Stop},
    outcome::{Absence, Outcome, Written},
    perform::Operation,
    update::{Edit, edited},
};
use crate::{
    model::{BoxError, ClusterScope, Error, ErrorKind, Object, Owner, Result, parse, syntax},
    wire::transport::{JSON, Repeat},
};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A read by name, and then a create, an update or nothing. Await it for a [`Written`].
///
/// It uses no apply, so it works through a virtual workspace, with the verbs `get`, `create` and
/// `update`. Fields that the type does not know survive. The edit runs again if another writer was
/// faster, and nothing is sent if it changes nothing. So have it leave alone what the server fills
/// in, and set a Secret's `data`, since `stringData` is never read back.
///
/// It fails with [`AlreadyExists`](ErrorKind::AlreadyExists) if the name is taken by an object that
/// is not the [owner's](Self::owner), or that a claim does not show.
#[must_use = "a request does nothing until it is awaited"]
pub struct CreateOrUpdate<'a> {
    builder: RequestBuilder,
    upsert: Upsert<'a>,
}

struct Upsert<'a> {
    edit: Edit<'a>,
    /// What a new object is before the edit.
    blank: Value,
    owner: Option<Object>,
    adopts: bool,
}

impl<'a> CreateOrUpdate<'a> {
    pub(crate) fn new<K>(
        mut builder: RequestBuilder,
        edit: impl FnMut(&mut K) -> Result<(), BoxError> + Send + 'a,
    ) -> Self
    where
        K: kube::Resource<DynamicType = ()> + Default + DeserializeOwned + Serialize,
    {
        builder.require_type::<K>();
        builder.options.may_create = true;
        let mut blank = K::default();
        if let Ok(named) = &builder.object_ref {
            blank.meta_mut().name = Some(named.name().to_owned());
            blank.meta_mut().namespace = named.namespace().map(str::to_owned);
        }
        let blank = body::to_json(&blank).map_err(|error| builder.refuse(error));
        let upsert = Upsert {
            edit: Edit::typed(edit),
            blank: blank.unwrap_or_default(),
            owner: None,
            adopts: false,
        };
        Self { builder, upsert }
    }

    /// Makes `owner` the controller of a new object, and refuses one that exists and is not its own.
    /// The owner has to be in this workspace, and cluster-scoped or in the same namespace.
    pub fn owner(mut self, owner: &impl AsRef<Object>) -> Self {
        self.upsert.owner = Some(owner.as_ref().clone());
        self
    }

    /// Lets the [owner](Self::owner) take over an object that has no controller, or whose controller
    /// was a former object of the owner's kind and name. Any other controller's is still refused.
    pub fn adopt(mut self) -> Self {
        self.upsert.adopts = true;
        self
    }

    setters!(dry_run, field_manager, validation);
}

awaits!(CreateOrUpdate<'a>.upsert for 'a);

impl Operation for Upsert<'_> {
    const VERB: &'static str = "create or update";
    type Output = Written;

    async fn run(&mut self, call: &mut RoutedCall<'_>) -> Result<Written, Stop> {
        let owner = match &self.owner {
            Some(owner) => Some(controller_ref(call, owner).await?),
            None => None,
        };
        let mut last_refusal = None::<Error>;
        loop {
            let version = call.route.version().to_owned();
            let (request, before) = match call.send(call.request()?).await {
                Err(Stop::Absent(absence)) => {
                    if let (Absence::NotVisible(_), Some(taken)) = (absence, last_refusal)
                        && taken.kind() == ErrorKind::AlreadyExists
                    {
                        return Err(taken.hint("this endpoint does not show that object").into());
                    }
                    let blank = self.blank.clone();
                    let body = self
                        .body(&blank, &version, owner.as_ref())?
                        .unwrap_or(blank);
                    (call.write(Method::POST, JSON, &body, Repeat::Never)?, None)
                }
                reply => {
                    let json = reply?.into_body();
                    let live = call.decode(&json)?;
                    if let Some(owner) = &owner {
                        may_own(owner, &live, self.adopts)?;
                    }
                    let Some(body) = self.body(&parse(&json)?, &version, owner.as_ref())? else {
                        return Ok(call.written(Outcome::Unchanged, live, json));
                    };
                    let put = call.write(Method::PUT, JSON, &body, Repeat::Guarded)?;
                    (put, Some(live).filter(|_| !call.options.dry_run))
                }
            };
            let refusal = match call.send(request).await {
                Err(Stop::Absent(_)) => Error::new(
                    ErrorKind::Conflict,
                    "the object went away after it was read",
                ),
                Err(Stop::Failed(error)) if error.status_code() == Some(409) => error,
                reply => {
                    return call.accepted(reply?, before.as_ref().map(Object::resource_version));
                }
            };
            call.pause(refusal.clone()).await?;
            last_refusal = Some(refusal);
        }
    }
}

impl Upsert<'_> {
    /// `None` if `before` is as wanted.
    fn body(
        &mut self,
        before: &Value,
        version: &str,
        owner: Option<&OwnerReference>,
    ) -> Result<Option<Value>> {
        edited(before, |json| {
            self.edit.apply(json, version)?;
            let Some(owner) = owner else { return Ok(()) };
            let owners = body::metadata(json)?.entry("ownerReferences");
            if let Value::Array(owners) = owners.or_insert(json!([]))
                && !owners.iter().any(|it| it["uid"] == owner.uid)
            {
                owners.retain(|it| it["controller"] != true);
                owners.push(json!(owner));
            }
            Ok(())
        })
    }
}

/// A reference that cannot be resolved would have the garbage collector delete the dependent.
async fn controller_ref(call: &RoutedCall<'_>, owner: &Object) -> Result<OwnerReference> {
    let by_name = async |scope: ClusterScope| {
        if !scope.is_path() {
            return Ok::<_, Error>(scope.cluster);
        }
        let host = call.router.prover().locate(&scope).await?;
        Ok(host.unwrap_or(scope).cluster)
    };
    let (here, there) = (call.object_ref.source().scope(), owner.source().scope());
    let is_here = here.cluster == there.cluster || by_name(here).await? == by_name(there).await?;
    let is_above = owner.namespace().is_none() || owner.namespace() == call.object_ref.namespace();
    if !is_here || !is_above {
        let message = format!(
            "{} can own nothing outside its workspace and namespace",
            owner.key()
        );
        return Err(Error::invalid(message));
    }
    Ok(OwnerReference {
        controller: Some(true),
        block_owner_deletion: Some(true),
        ..call.router.owner_ref(owner).await?
    })
}

fn may_own(owner: &OwnerReference, live: &Object, adopts: bool) -> Result<()> {
    if live.owners().any(|it| it.uid() == owner.uid) {
        return Ok(());
    }
    let group = |api_version| syntax::split_api_version(api_version).0;
    let why = match live.owners().find(Owner::is_controller) {
        Some(other)
            if (group(other.api_version()), other.kind(), other.name())
                != (group(&owner.api_version), &owner.kind, &owner.name) =>
        {
            format!(
                "it is controlled by the {:?} {:?}",
                other.kind(),
                other.name()
            )
        }
        _ if adopts => return Ok(()),
        _ => format!(
            "it exists, and is not owned by this {} {:?}",
            owner.kind, owner.name
        ),
    };
    Err(Error::new(ErrorKind::AlreadyExists, why))
}
