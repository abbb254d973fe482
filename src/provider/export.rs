use super::{rbac::Rbac, schema, yaml::document};
use crate::{
    Client, Error, ErrorKind, Resource, Result,
    apis::{APIExport, APIResourceSchema, PermissionClaim, ResourceSchema},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};

/// An APIExport as its provider wants it: resources and claims. [Publish](Self::publish) it, or
/// print its [manifests](Self::manifests) and [RBAC](Self::rbac). Bad input is reported by those.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # let kcp = kcp_kube::testing::Kcp::start_strict().await?;
/// # let workspace = kcp.client()?.workspace("root")?;
/// use kcp_kube::provider::Export;
///
/// #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
/// #[kube(group = "example.io", version = "v1", kind = "Bucket", namespaced)]
/// struct BucketSpec { region: String }
///
/// let export = Export::new("buckets").resource::<Bucket>().claim("secrets", &["get", "create", "update"]);
/// let published = export.publish(&workspace).await?;
/// let buckets = published.consumers().informer_for::<Bucket>().drop_managed_fields().start()?;
/// assert!(!export.publish(&workspace).await?.is_changed());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "an export does nothing until it is published"]
pub struct Export {
    pub(super) name: String,
    pub(super) schemas: Result<Vec<APIResourceSchema>>,
    pub(super) claims: Result<Vec<PermissionClaim>>,
    pub(super) admin: Option<Client>,
    pub(super) allows_loss: bool,
}

impl Export {
    /// An export of this name, without resources or claims.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            schemas: Ok(Vec::new()),
            claims: Ok(Vec::new()),
            admin: None,
            allows_loss: false,
        }
    }

    /// Offers the resource of a `#[derive(CustomResource)]` type.
    pub fn resource<K: CustomResourceExt>(self) -> Self {
        self.crd(&K::crd())
    }

    /// Offers the resource that `crd` describes. For several versions, merge their types' CRDs with
    /// [`kube::core::crd::merge_crds`].
    pub fn crd(mut self, crd: &CustomResourceDefinition) -> Self {
        self.schemas = self.schemas.and_then(|mut schemas| {
            let schema = schema::from_crd(crd)?;
            let resource = resource_of(&schema)?;
            if schemas.iter().any(|it| resource_of(it).is_ok_and(|it| it == resource)) {
                let why = format!("{resource} is offered twice; merge its versions with kube::core::crd::merge_crds");
                return Err(Error::new(ErrorKind::InvalidInput, why));
            }
            schemas.push(schema);
            Ok(schemas)
        });
        self
    }

    /// Asks each consumer for these verbs on a resource of theirs, such as `"secrets"`. One of another
    /// export needs that export's [identity](Resource::with_identity). Several calls add up.
    pub fn claim(
        mut self,
        resource: impl TryInto<Resource, Error: Into<Error>>,
        verbs: &[&str],
    ) -> Self {
        self.claims = self.claims.and_then(|mut claims| {
            let resource: Resource = resource.try_into().map_err(Into::into)?;
            if verbs.is_empty() {
                let why = format!("the claim on {resource} has no verbs");
                return Err(Error::new(ErrorKind::InvalidInput, why));
            }
            let mut claim = PermissionClaim::new(resource.group(), resource.plural(), verbs);
            claim.identity_hash = resource.identity().map(str::to_owned);
            for earlier in claims
                .extract_if(.., |it| is_same_claim(it, &claim))
                .collect::<Vec<_>>()
            {
                claim.verbs.extend(earlier.verbs);
            }
            claim.verbs.sort();
            claim.verbs.dedup();
            claims.push(claim);
            Ok(claims)
        });
        self
    }

    /// Checks a change with this client, whose source is a shard's wildcard or
    /// [all shards](crate::Source::shards). Only a shard's admin can see at which version objects
    /// are stored. Without one, a version can be dropped only once no binding has it on record.
    pub fn check_with(mut self, admin: &Client) -> Self {
        self.admin = Some(admin.clone());
        self
    }

    /// Publishes without the check, also if consumers lose fields, versions or whole resources.
    pub fn allow_loss(mut self) -> Self {
        self.allows_loss = true;
        self
    }

    /// The APIResourceSchemas and the APIExport as YAML, for `kubectl apply` or a GitOps tool. That
    /// checks nothing, so run [`Versions::check`](crate::versions::Versions::check) first.
    pub fn manifests(&self) -> Result<String> {
        let mut export = APIExport::new(&self.name);
        self.write_into(&mut export)?;
        let schemas = self
            .schemas
            .clone()?
            .iter()
            .map(document)
            .collect::<Result<String>>()?;
        Ok(schemas + &document(&export)?)
    }

    /// The least rights with which a service account of the export's workspace serves it.
    pub fn rbac(&self, namespace: &str, service_account: &str) -> Rbac {
        Rbac::new(&self.name, namespace, service_account)
    }

    /// Keeps what kcp or somebody else has added to an entry, such as its `storage`.
    pub(super) fn write_into(&self, export: &mut APIExport) -> Result<()> {
        let before = std::mem::take(&mut export.spec.resources);
        for schema in self.schemas.clone()? {
            let (group, plural) = (&schema.spec.group, &schema.spec.names.plural);
            let old = before
                .iter()
                .find(|it| (&it.group, &it.name) == (group, plural));
            let mut entry = old
                .cloned()
                .unwrap_or_else(|| ResourceSchema::new(group, plural, ""));
            entry.schema = schema.name_any();
            export.spec.resources.push(entry);
        }
        let before = std::mem::take(&mut export.spec.permission_claims);
        for claim in self.claims.clone()? {
            let mut entry = before
                .iter()
                .find(|it| is_same_claim(it, &claim))
                .unwrap_or(&claim)
                .clone();
            entry.verbs = claim.verbs;
            export.spec.permission_claims.push(entry);
        }
        Ok(())
    }
}

pub(super) fn resource_of(schema: &APIResourceSchema) -> Result<Resource> {
    Resource::new(&schema.spec.group, &schema.spec.names.plural)
}

fn is_same_claim(a: &PermissionClaim, b: &PermissionClaim) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let key = |it: &PermissionClaim| {
        (
            text(&it.group),
            it.resource.clone(),
            text(&it.identity_hash),
        )
    };
    key(a) == key(b)
}
