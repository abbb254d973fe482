//! Resources that the workspaces of one shard define with different kinds or scopes.

use crate::model::{ClusterName, Endpoint, Error, Resource};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

/// The workspaces of one definition that a message names.
const NAMED: usize = 10;

type KindAndScope = (String, String);
pub(crate) type ByResource = BTreeMap<Resource, DefinitionConflict>;

/// One resource that the workspaces of a shard define with different kinds or scopes; see
/// [`Status::conflicts`](crate::Status::conflicts).
///
/// The shard's wildcard shows the objects of whichever definition it met first, and silently hides
/// or merges the others. It does not say which that was, so this names the workspaces of all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DefinitionConflict {
    pub(crate) resource: Resource,
    pub(crate) endpoint: Endpoint,
    pub(crate) shapes: Arc<BTreeMap<KindAndScope, BTreeSet<ClusterName>>>,
}

impl DefinitionConflict {
    /// The group and plural.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The shard.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The workspaces whose objects may be hidden. A list in one of them is complete.
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.shapes.values().flatten()
    }

    pub(crate) fn to_error(&self) -> Error {
        Error::new(crate::model::ErrorKind::Conflict, self.to_string())
    }
}

impl fmt::Display for DefinitionConflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            resource,
            endpoint,
            shapes,
        } = self;
        write!(
            f,
            "{endpoint} hides some {resource}, because its workspaces define them differently"
        )?;
        for ((kind, scope), clusters) in shapes.iter().take(NAMED) {
            let named = Vec::from_iter(clusters.iter().take(NAMED).map(ClusterName::as_str));
            write!(
                f,
                "; kind {kind:?} with scope {scope:?} in {}",
                named.join(", ")
            )?;
            if clusters.len() > NAMED {
                write!(f, " and {} more", clusters.len() - NAMED)?;
            }
        }
        Ok(())
    }
}
