use super::{
    api::ApiReader, census::Census, check::Check, definition::Definition, migration::Migration,
    scan::Scan,
};
use crate::{Client, Error, Resource, Result};
use std::fmt;

/// The versions of one custom resource, in all workspaces of a client's source.
///
/// It works for plain CRDs and bound APIs. A resource with an
/// [identity](Resource::with_identity) covers only the workspaces that are bound to that export.
///
/// Only a shard's admin can see at which version an object is stored. Anybody else, such as a
/// provider behind an endpoint slice, gets *unknown* for every object, and migrates by rewriting
/// them all.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # use kcp_kube::testing::{Crd, Kcp};
/// # let kcp = Kcp::start_strict().await?;
/// # let (client, team) = (kcp.client()?, kcp.create_workspace("team")?);
/// # let crd = Crd::new("example.io", "widgets", "Widget").versions(["v1", "v2"]);
/// # team.install(crd.clone().storage("v1"))?;
/// # team.create(serde_json::json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}}))?;
/// # team.install(crd.storage("v2"))?;
/// use kcp_kube::versions::Versions;
///
/// let widgets = Versions::new(&client, "widgets.example.io")?;
/// assert_eq!(widgets.census().await?.stored()["v1"], 1);
///
/// let report = widgets.migration().trim().run(|_| {}).await?;
/// assert!(report.is_verified());
/// assert!(widgets.census().await?.blockers("v1").is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Versions(ApiReader);

impl Versions {
    /// For `resource`, such as `"widgets.example.io"`. Nothing is sent yet.
    pub fn new(
        client: &Client,
        resource: impl TryInto<Resource, Error: Into<Error>>,
    ) -> Result<Self> {
        Ok(Self(ApiReader::new(
            client,
            resource.try_into().map_err(Into::into)?,
        )))
    }

    /// Counts, in each workspace, the objects that are stored at each version. It costs one
    /// metadata informer, and one list for each workspace.
    ///
    /// # Errors
    /// If no workspace is found to have the resource. What cannot be seen beside those that are
    /// found is in the census, and is never counted as zero.
    pub async fn census(&self) -> Result<Census> {
        Ok(Census::take(&Scan::start(&self.0).await?).await)
    }

    /// Finds what `proposed` would lose if it replaced today's definition. Run it before the
    /// switch: afterwards every write prunes.
    pub async fn check(&self, proposed: &Definition) -> Result<Check> {
        Check::run(Scan::start(&self.0).await?, proposed).await
    }

    /// A migration of all objects to their workspace's storage version.
    pub fn migration(&self) -> Migration {
        Migration::new(self.0.clone())
    }
}

impl fmt::Debug for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Versions").field(&self.0.resource).finish()
    }
}
