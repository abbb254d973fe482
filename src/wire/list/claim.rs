//! Tells a claimed resource that nobody has bound from an API that is merely not served.

use super::{
    pager::list_all,
    query::{Encoding, Query},
};
use crate::{
    model::{Binding, ClusterScope, Full, Resource, Result},
    wire::transport::Transport,
};

/// Whether the export behind `scope` claims `resource` instead of providing it.
///
/// A virtual workspace answers without a resourceVersion both while nobody has bound a claimed
/// resource, which then has no objects, and during a schema change, which hides them.
pub(crate) async fn is_claimed(
    transport: &Transport,
    scope: &ClusterScope,
    resource: &Resource,
) -> Result<bool> {
    let Some(export) = scope.endpoint.export() else {
        return Ok(false);
    };
    let query = Query::all(scope, Binding::resource()?, Encoding::Full);
    let mut bindings = list_all::<Full<Binding>>(transport, &query).await?;
    bindings.retain(|binding| binding.is_to(export));
    let resource = resource.group_resource();
    Ok(bindings.iter().any(|binding| binding.claims(&resource))
        && !bindings.iter().any(|binding| binding.binds(&resource)))
}
