//! Who is asking. There is no RBAC: only two admins, and one provider per workspace.

use http::header::AUTHORIZATION;

use super::request::Request;
use crate::testing::error::{Error, Result};

pub(crate) const WORKSPACE_ADMIN_TOKEN: &str = "admin-of-all-workspaces";
const PROVIDER_PREFIX: &str = "provider-of-";

pub(crate) fn provider_token(cluster: &str) -> String {
    format!("{PROVIDER_PREFIX}{cluster}")
}

#[derive(Clone, Copy)]
pub(super) enum User<'a> {
    /// In `system:masters`.
    Admin,
    /// May do anything in the workspaces that exist.
    WorkspaceAdmin,
    /// May do anything in this cluster, and use the virtual workspaces of its exports.
    Provider(&'a str),
}

impl<'a> User<'a> {
    /// Where no token is `required`, anybody who is no other user is the admin.
    pub(super) fn authenticate(request: &'a Request, required: Option<&str>) -> Result<Self> {
        let token = request.header(AUTHORIZATION).strip_prefix("Bearer ");
        match token.and_then(Self::of_token) {
            Some(user) => Ok(user),
            None if required.is_none() || required == token => Ok(Self::Admin),
            None => Err(Error::new(401, "Unauthorized")),
        }
    }

    pub(super) fn of_token(token: &'a str) -> Option<Self> {
        if token == WORKSPACE_ADMIN_TOKEN {
            return Some(Self::WorkspaceAdmin);
        }
        token.strip_prefix(PROVIDER_PREFIX).map(Self::Provider)
    }

    pub(super) fn authorize(self, cluster: &str, request: &Request) -> Result<()> {
        match self {
            Self::Provider(own) if own != cluster => Err(forbidden(request, "access denied")),
            _ => Ok(()),
        }
    }
}

/// For a URL under `/services` that no virtual workspace takes.
pub(super) fn unresolved(request: &Request) -> Error {
    let why = "Path not resolved to a valid virtual workspace";
    if request.strict {
        forbidden_path(&request.path, why)
    } else {
        forbidden(request, why)
    }
}

fn forbidden_path(path: &str, why: &str) -> Error {
    Error::forbidden(
        "",
        "",
        "",
        &format!("User \"user\" cannot get path {path:?}: {why}"),
    )
}

pub(super) fn forbidden(request: &Request, why: &str) -> Error {
    let Some(address) = request.address() else {
        let prefix = format!(
            "/clusters/{}",
            request.cluster.as_deref().unwrap_or_default()
        );
        let within = request
            .path
            .strip_prefix(&prefix)
            .filter(|_| request.strict);
        return forbidden_path(within.unwrap_or(&request.path), why);
    };
    let (verb, (group, plural)) = (request.verb.name(), address.resource.parts());
    let scope = match address.namespace.as_str() {
        "" => "at the cluster scope".into(),
        namespace => format!("in the namespace {namespace:?}"),
    };
    let why = format!(
        "User \"user\" cannot {verb} resource {plural:?} in API group {group:?} {scope}: {why}"
    );
    Error::forbidden(group, plural, &address.name, &why)
}
