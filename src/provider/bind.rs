//! Binding an export, and accepting its claims.

use super::deadline::{DEFAULT_TIMEOUT, Deadline};
use crate::{
    Error, ErrorKind, Full, Resource, Result, Workspace,
    apis::{
        APIBinding, AcceptablePermissionClaim, ExportReference, PermissionClaim,
        PermissionClaimSelector,
    },
};
use futures_util::future::BoxFuture;
use std::time::Duration;

pub(super) const BINDINGS: &str = "apibindings.v1alpha2.apis.kcp.io";

/// Binds the APIExport `export`, which lies in the workspace with the path `path`, in `workspace`.
/// It waits until the export's APIs are served there, and the accepted claims are in force.
///
/// It is safe to repeat: a binding of this name to the same export is used, and keeps its answers
/// to the claims that the call does not name. The claims are read from the binding, so the caller
/// needs only the verb `bind` on the export, and a provider sees the binding a moment before them.
///
/// # Errors
/// kcp answers [`Forbidden`](ErrorKind::Forbidden) for an export that does not exist.
/// [`AlreadyExists`](ErrorKind::AlreadyExists) means that the binding's name is taken for another
/// export. After any later error the binding stays.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// # use kcp_kube::testing::{Claim, Crd, ExportSpec, Kcp};
/// # let kcp = Kcp::start_strict().await?;
/// # let spec = ExportSpec::new("widgets").resource(Crd::new("example.io", "widgets", "Widget"));
/// # kcp.create_workspace("provider")?.export(spec.claim(Claim::new("", "secrets")))?;
/// # let (client, _) = (kcp.client()?, kcp.create_workspace("team")?);
/// let team = client.workspace("root:team")?;
/// kcp_kube::provider::bind(&team, "root:provider", "widgets").accept("secrets").await?;
/// assert!(team.list("widgets.example.io").await?.is_empty());
/// # Ok(()) }
/// ```
pub fn bind(workspace: &Workspace, path: &str, export: &str) -> Bind {
    Bind {
        workspace: workspace.clone(),
        name: export.to_owned(),
        export: ExportReference::new(path, export),
        named_claims: Vec::new(),
        accepts_all: false,
        timeout: DEFAULT_TIMEOUT,
    }
}

/// A binding to be made; see [`bind`]. Await it for the APIBinding.
#[must_use = "a request does nothing until it is awaited"]
pub struct Bind {
    workspace: Workspace,
    name: String,
    export: ExportReference,
    named_claims: Vec<Result<Resource>>,
    accepts_all: bool,
    timeout: Duration,
}

impl Bind {
    /// The APIBinding's name. The default is the export's.
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.name);
        self
    }

    /// Accepts the export's claim on `resource`, such as `"secrets"`, with all the verbs that it
    /// asks for, also if it was rejected before. It is an error if the export makes no such claim.
    ///
    /// An earlier answer keeps its selector. A new one gets the claim's default selector, or else
    /// covers all objects.
    pub fn accept(mut self, resource: impl TryInto<Resource, Error: Into<Error>>) -> Self {
        self.named_claims
            .push(resource.try_into().map_err(Into::into));
        self
    }

    /// [Accepts](Self::accept) whatever the export claims now. That is for providers you trust.
    pub fn accept_all_claims(mut self) -> Self {
        self.accepts_all = true;
        self
    }

    /// How long it may take. Default 2 min. A refusal is final after a quarter of that.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    async fn run(&self) -> Result<Full<APIBinding>> {
        let named: Vec<Resource> = self.named_claims.iter().cloned().collect::<Result<_>>()?;
        let (deadline, mut wanted) = (Deadline::after(self.timeout), APIBinding::new(&self.name));
        wanted.spec.reference.export = Some(self.export.clone());
        match deadline.create(&self.workspace, BINDINGS, &wanted).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => created?,
        }
        self.until(&deadline, |_| true).await?;
        deadline.wait(&self.workspace).binding(&self.name).await?;

        let binding = self.until(&deadline, |_| true).await?;
        let claims = self.claims(&binding, &named)?;
        let accept_all = |binding: &mut APIBinding| {
            claims.iter().for_each(|claim| accept(binding, claim));
            Ok(())
        };
        let client = self.workspace.client();
        client
            .update_typed(&binding, accept_all)
            .await?
            .or_error()?;
        let are_applied = |binding: &APIBinding| claims.iter().all(|it| is_applied(binding, it));
        let applied = self.until(&deadline, are_applied).await;
        applied.map_err(|error| error.context("apply the accepted claims"))
    }

    /// Fails at once for a binding that is not the one asked for.
    async fn until(
        &self,
        deadline: &Deadline,
        check: impl Fn(&APIBinding) -> bool,
    ) -> Result<Full<APIBinding>> {
        let wait = deadline.wait(&self.workspace);
        let wait = wait.object(BINDINGS, None, &self.name);
        let checked = wait.typed::<APIBinding>().try_until(|binding| {
            let taken = |why: &str| Err(Error::new(ErrorKind::AlreadyExists, why).into());
            if binding.object().is_deleting() {
                taken("the binding of this name is being deleted")
            } else if !self.is_to_export(binding) {
                taken("the binding of this name refers to another export")
            } else {
                Ok(check(binding))
            }
        });
        checked.await
    }

    fn is_to_export(&self, binding: &APIBinding) -> bool {
        let cluster = binding
            .status
            .as_ref()
            .map(|it| &it.api_export_cluster_name);
        (binding.spec.reference.export.as_ref()).is_some_and(|found| {
            let path = &self.export.path;
            found.name == self.export.name && (found.path == *path || cluster == Some(path))
        })
    }

    /// The claims to accept.
    fn claims(&self, binding: &APIBinding, named: &[Resource]) -> Result<Vec<PermissionClaim>> {
        let asked = binding.status.iter();
        let asked = asked.flat_map(|status| &status.export_permission_claims);
        let is_on = |claim: &PermissionClaim, resource: &Resource| {
            text(&claim.group) == resource.group()
                && claim.resource == resource.plural()
                && (resource.identity()).is_none_or(|hash| hash == text(&claim.identity_hash))
        };
        let is_unclaimed = |resource: &&Resource| !asked.clone().any(|it| is_on(it, resource));
        if let Some(resource) = named.iter().find(is_unclaimed) {
            let message = format!("the export makes no claim on {resource}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let chosen = asked.filter(|it| self.accepts_all || named.iter().any(|on| is_on(it, on)));
        Ok(chosen.cloned().collect())
    }
}

fn accept(binding: &mut APIBinding, claim: &PermissionClaim) {
    let answers = &mut binding.spec.permission_claims;
    let earlier =
        (answers.iter_mut()).find(|it| is_same(claim, &it.group, &it.resource, &it.identity_hash));
    if let Some(earlier) = earlier {
        // kcp refuses a change of the selector.
        earlier.verbs.clone_from(&claim.verbs);
        "Accepted".clone_into(&mut earlier.state);
        return;
    }
    let selector = claim.default_selector.clone().unwrap_or_else(|| {
        let mut all = PermissionClaimSelector::default();
        all.match_all.replace(true);
        all
    });
    answers.push(AcceptablePermissionClaim::accept(claim, selector));
}

fn is_applied(binding: &APIBinding, claim: &PermissionClaim) -> bool {
    let status = binding.status.iter();
    let mut applied = status.flat_map(|status| &status.applied_permission_claims);
    applied.any(|it| is_same(claim, &it.group, &it.resource, &it.identity_hash))
}

fn is_same(
    claim: &PermissionClaim,
    group: &Option<String>,
    resource: &str,
    identity: &Option<String>,
) -> bool {
    text(&claim.group) == text(group)
        && claim.resource == resource
        && text(&claim.identity_hash) == text(identity)
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

impl IntoFuture for Bind {
    type Output = Result<Full<APIBinding>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let export = format!("{}:{}", text(&self.export.path), self.export.name);
            let (bound, cluster) = (self.run().await, self.workspace.cluster());
            bound.map_err(|error| error.context(format_args!("bind {export:?} in {cluster}")))
        })
    }
}
