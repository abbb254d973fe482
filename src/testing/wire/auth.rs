//! Who is asking. There is no RBAC: only the admin, and one provider per workspace.

use http::header::AUTHORIZATION;

use super::request::Request;
use crate::testing::error::{Error, Result};

const PROVIDER_PREFIX: &str = "provider-of-";

pub(crate) fn provider_token(cluster: &str) -> String {
    format!("{PROVIDER_PREFIX}{cluster}")
}

#[derive(Clone, Copy)]
pub(super) enum User<'a> {
    /// In `system:masters`.
    Admin,
    /// May do anything in this cluster, and use the virtual workspaces of its exports.
    Provider(&'a str),
}

impl<'a> User<'a> {
    /// Where no token is `required`, anybody who is no provider is the admin.
    pub(super) fn authenticate(request: &'a Request, required: Option<&str>) -> Result<Self> {
        let token = request.header(AUTHORIZATION).strip_prefix("Bearer ");
        match token.and_then(|token| token.strip_prefix(PROVIDER_PREFIX)) {
            Some(cluster) => Ok(Self::Provider(cluster)),
            None if required.is_none() || required == token => Ok(Self::Admin),
            None => Err(Error::new(401, "Unauthorized")),
        }
    }

    pub(super) fn authorize(self, cluster: &str, request: &Request) -> Result<()> {
        match self {
            Self::Provider(own) if own != cluster => Err(forbidden(request, "access denied")),
            _ => Ok(()),
        }
    }
}

pub(super) fn forbidden(request: &Request, why: &str) -> Error {
    let Some(address) = request.address() else {
        return Error::forbidden(
            "",
            "",
            "",
            &format!("User \"user\" cannot get path {:?}: {why}", request.path),
        );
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
