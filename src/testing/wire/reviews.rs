//! Token and access reviews: resources that are only ever created, and never stored.

use std::sync::Arc;

use serde_json::{Value, json};

use super::auth::User;
use super::handlers::Reply;
use super::options;
use super::request::{Address, Request, Verb};
use crate::testing::crd::Crd;
use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::state::definition::{Definition, Origin};

const AUTHENTICATION: &str = "authentication.k8s.io";
const AUTHORIZATION: &str = "authorization.k8s.io";

const KINDS: [(&str, &str); 6] = [
    (AUTHENTICATION, "SelfSubjectReview"),
    (AUTHENTICATION, "TokenReview"),
    (AUTHORIZATION, "LocalSubjectAccessReview"),
    (AUTHORIZATION, "SelfSubjectAccessReview"),
    (AUTHORIZATION, "SelfSubjectRulesReview"),
    (AUTHORIZATION, "SubjectAccessReview"),
];

pub(super) fn is_review_group(group: &str) -> bool {
    matches!(group, AUTHENTICATION | AUTHORIZATION)
}

pub(super) fn definitions() -> impl Iterator<Item = Arc<Definition>> {
    KINDS.into_iter().map(|(group, kind)| {
        let crd = Crd::new(group, &format!("{}s", kind.to_lowercase()), kind);
        Arc::new(Definition {
            namespaced: kind.starts_with("Local"),
            ..Definition::from_crd(&crd.to_json(), Origin::Builtin)
        })
    })
}

/// Without RBAC, whoever got this far may do anything, and any other user nothing.
pub(super) fn serve(request: &Request, address: &Address) -> Result<Reply> {
    let definition = definitions()
        .find(|d| d.resource == address.resource && d.serves(&address.version))
        .filter(|d| d.namespaced != address.namespace.is_empty() && address.name.is_empty())
        .ok_or_else(Error::no_such_resource)?;
    if request.verb != Verb::Create {
        return Err(Error::method_not_allowed());
    }
    let mut review = options::object(request)?;
    let status = match definition.kind.as_str() {
        "TokenReview" => token_status(review["spec"]["token"].text()),
        "SelfSubjectReview" => json!({"userInfo": {"username": "user"}}),
        "SelfSubjectRulesReview" => json!({
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}],
            "nonResourceRules": [], "incomplete": false,
        }),
        kind => json!({"allowed": kind.starts_with("Self")}),
    };
    review.set(&["apiVersion"], definition.api_version(&address.version));
    review.set(&["kind"], definition.kind.as_str());
    review.set(&["metadata"], json!({}));
    review.set(&["status"], status);
    Ok(Reply::Json {
        code: 201,
        body: review.to_string().into_bytes(),
        warnings: Vec::new(),
    })
}

fn token_status(token: &str) -> Value {
    if User::of_token(token).is_some() {
        json!({"authenticated": true, "user": {"username": "user"}})
    } else {
        json!({"user": {}, "error": "invalid bearer token"})
    }
}
