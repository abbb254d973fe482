//! Puts an export in force, unless that would lose a consumer's data.

use super::export::{Export, resource_of};
use crate::{
    Client, Error, ErrorKind, Outcome, Resource, Result, Source, Workspace,
    apis::{APIExport, APIResourceSchema, ResourceSchema},
    versions::{Definition, Versions},
};
use kube::ResourceExt;
use std::time::Duration;

const EXPORTS: &str = "apiexports.apis.kcp.io";
const SCHEMAS: &str = "apiresourceschemas.apis.kcp.io";
/// How long kcp has to give a new export its identity.
const IDENTITY_WAIT: Duration = Duration::from_secs(60);
/// With thousands of consumers, each may have a reason of its own.
const REASONS_SHOWN: usize = 5;

/// An export that is in force; see [`Export::publish`].
#[derive(Clone, Debug)]
pub struct Published {
    consumers: Client,
    identity: String,
    is_changed: bool,
}

impl Published {
    /// A client whose informers see all consumers, through the export's endpoint slice. Its own
    /// workspace is the export's.
    pub fn consumers(&self) -> &Client {
        &self.consumers
    }

    /// The export's identity hash; see [`Resource::with_identity`].
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether this call made or changed the APIExport.
    pub fn is_changed(&self) -> bool {
        self.is_changed
    }
}

impl Export {
    /// Creates the schemas that are missing in `workspace`, and creates or updates the APIExport.
    /// When it returns, consumers can bind. If all is as wanted, it only reads, so every replica can
    /// call it at each start. It needs kcp 0.28 or later.
    ///
    /// A changed schema gets a new name, and the former one stays for bindings that still use it.
    ///
    /// # Errors
    /// [`Rejected`](ErrorKind::Rejected), before anything is written, if the change drops a resource,
    /// changes its kind or scope, or fails [`Versions::check`]: it would prune a field that objects
    /// have or may have, or drop a version that may be stored. See [`check_with`](Self::check_with)
    /// and [`allow_loss`](Self::allow_loss).
    pub async fn publish(&self, workspace: &Workspace) -> Result<Published> {
        let published = self.put_in_force(workspace).await;
        published
            .map_err(|error| error.context(format_args!("publish the APIExport {:?}", self.name)))
    }

    async fn put_in_force(&self, workspace: &Workspace) -> Result<Published> {
        let (schemas, _) = (self.schemas.clone()?, self.claims.clone()?);
        let consumers = workspace
            .client()
            .with_source(Source::endpoint_slice(&self.name))?;
        let today = workspace
            .get(EXPORTS, None, &self.name)
            .typed::<APIExport>();
        let today = today.await?.found();
        let checked = today.as_ref().map_or(&[][..], |it| &it.spec.resources);
        if !self.allows_loss {
            let identity = today.as_deref().and_then(identity_of);
            for offered in checked {
                self.check(workspace, &consumers, offered, identity).await?;
            }
        }
        for schema in &schemas {
            create_if_missing(workspace, schema).await?;
        }
        let write = workspace.create_or_update(None, &self.name, |export: &mut APIExport| {
            let is_known = |it: &ResourceSchema| {
                checked.contains(it) || schemas.iter().any(|ours| ours.name_any() == it.schema)
            };
            if !self.allows_loss && !export.spec.resources.iter().all(is_known) {
                let why = "somebody else changed its resources during the check";
                return Err(Error::new(ErrorKind::Conflict, why).into());
            }
            Ok(self.write_into(export)?)
        });
        let written = write.await?;
        let mut export: APIExport = written.parse()?;
        if identity_of(&export).is_none() {
            let wait = workspace
                .wait(IDENTITY_WAIT)
                .object(EXPORTS, None, &self.name);
            let ready = wait
                .typed::<APIExport>()
                .until(|it| identity_of(it).is_some());
            export = APIExport::clone(&*ready.await?);
        }
        Ok(Published {
            consumers,
            identity: identity_of(&export).unwrap_or_default().to_owned(),
            is_changed: written.outcome() != Outcome::Unchanged,
        })
    }

    /// Fails if consumers of what is `offered` today could lose anything.
    async fn check(
        &self,
        workspace: &Workspace,
        consumers: &Client,
        offered: &ResourceSchema,
        identity: Option<&str>,
    ) -> Result<()> {
        let resource = Resource::new(&offered.group, &offered.name)?;
        let refusal = |why: &str| {
            let message = format!(
                "the change of {resource} could lose data: {why}; allow_loss overrides this"
            );
            Error::new(ErrorKind::Rejected, message)
        };
        let mut schemas = self.schemas.iter().flatten();
        let proposed = schemas.find(|it| resource_of(it).is_ok_and(|it| it == resource));
        let proposed = proposed.ok_or_else(|| refusal("it would no longer be offered"))?;
        if proposed.name_any() == offered.schema {
            return Ok(());
        }
        let today = workspace
            .get(SCHEMAS, None, &offered.schema)
            .typed::<APIResourceSchema>();
        let today = today.await?.found();
        let today = today
            .ok_or_else(|| refusal("its schema has been deleted, so nothing can be compared"))?;
        if (&today.spec.scope, &today.spec.names.kind)
            != (&proposed.spec.scope, &proposed.spec.names.kind)
        {
            return Err(refusal("its kind or scope would change"));
        }
        let proposed = Definition::new(proposed)?;
        if proposed.keeps(&Definition::new(&*today)?) {
            return Ok(());
        }
        let versions = match self.admin.as_ref().zip(identity) {
            Some((admin, identity)) => {
                Versions::new(admin, resource.clone().with_identity(identity)?)?
            }
            None => Versions::new(consumers, &resource)?,
        };
        let check = match versions.check(&proposed).await {
            Err(error) if !error.is_retryable() || error.kind() == ErrorKind::NotServed => {
                return Err(refusal(&format!(
                    "it drops a field or version, and who uses that is unknown: {error}"
                )));
            }
            check => check?,
        };
        if check.is_safe() {
            return Ok(());
        }
        let pruned = check
            .pruned()
            .iter()
            .filter(|it| it.is_loss())
            .map(ToString::to_string);
        let mut reasons =
            Vec::from_iter(pruned.chain(check.blockers().iter().map(ToString::to_string)));
        if reasons.len() > REASONS_SHOWN {
            let more = reasons.split_off(REASONS_SHOWN).len();
            reasons.push(format!("and {more} more"));
        }
        Err(refusal(&reasons.join("; ")))
    }
}

fn identity_of(export: &APIExport) -> Option<&str> {
    let hash = export.status.as_ref()?.identity_hash.as_deref();
    hash.filter(|hash| !hash.is_empty())
}

/// Reads first, so that whoever may not publish can still confirm what is there.
async fn create_if_missing(workspace: &Workspace, schema: &APIResourceSchema) -> Result<()> {
    let read = workspace.get(SCHEMAS, None, &schema.name_any()).metadata();
    if read.await?.found().is_some() {
        return Ok(());
    }
    match workspace.create(SCHEMAS, schema).await {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
