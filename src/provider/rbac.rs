use super::yaml::document;
use crate::Result;
use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule, Role, RoleBinding, RoleRef, Subject},
};
use kube::core::ObjectMeta;

const APIS: &str = "apis.kcp.io";
const COORDINATION: &str = "coordination.k8s.io";

/// A service account, and its rights in an [`Export`](super::Export)'s own workspace. It needs none
/// in the consumers': binding the export and accepting its claims is their consent.
///
/// A user or a group that takes the account's place also needs the verb `access` on the
/// non-resource URL `/`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Rbac {
    export: String,
    namespace: String,
    service_account: String,
    content_verbs: Vec<String>,
    publishes: bool,
    lease_rules: Vec<PolicyRule>,
}

impl Rbac {
    pub(super) fn new(export: &str, namespace: &str, service_account: &str) -> Self {
        Self {
            export: export.to_owned(),
            namespace: namespace.to_owned(),
            service_account: service_account.to_owned(),
            content_verbs: owned(&[
                "get", "list", "watch", "create", "update", "patch", "delete",
            ]),
            publishes: false,
            lease_rules: Vec::new(),
        }
    }

    /// The verbs that it may use in the consumers' workspaces, on the export's resources and those
    /// claimed. By default all but `deletecollection`. Informers need `get`, `list` and `watch`.
    pub fn verbs(mut self, verbs: &[&str]) -> Self {
        self.content_verbs = owned(verbs);
        self
    }

    /// Also lets it [publish](super::Export::publish) the export.
    pub fn publish(mut self) -> Self {
        self.publishes = true;
        self
    }

    /// Also lets it take part in an [`Election`](crate::lease::Election) on this Lease in its namespace.
    pub fn election(mut self, lease: &str) -> Self {
        let own = named(lease, rule(COORDINATION, "leases", &["get", "update"]));
        self.lease_rules
            .extend([rule(COORDINATION, "leases", &["create"]), own]);
        self
    }

    /// Also lets it take part in a [`Split`](crate::lease::Split) in its namespace. That covers all
    /// Leases there, since each replica's has a random name.
    pub fn split(mut self) -> Self {
        let verbs = ["get", "list", "create", "update", "delete"];
        self.lease_rules.push(rule(COORDINATION, "leases", &verbs));
        self
    }

    /// The ServiceAccount, its roles and their bindings as YAML.
    pub fn manifests(&self) -> Result<String> {
        let local = ObjectMeta {
            name: Some(self.service_account.clone()),
            namespace: Some(self.namespace.clone()),
            ..ObjectMeta::default()
        };
        // One account may serve several exports, and one export have several accounts.
        let name = format!(
            "{}:{}:{}",
            self.export, self.namespace, self.service_account
        );
        let global = ObjectMeta {
            name: Some(name.clone()),
            ..ObjectMeta::default()
        };
        let subjects = Some(vec![Subject {
            kind: "ServiceAccount".to_owned(),
            name: self.service_account.clone(),
            namespace: Some(self.namespace.clone()),
            api_group: None,
        }]);
        let role_ref = |kind: &str| RoleRef {
            api_group: "rbac.authorization.k8s.io".to_owned().into(),
            kind: kind.to_owned(),
            name: name.clone(),
        };
        let mut yaml = document(&ServiceAccount {
            metadata: local.clone(),
            ..ServiceAccount::default()
        })?;
        yaml += &document(&ClusterRole {
            metadata: global.clone(),
            rules: Some(self.rules()),
            aggregation_rule: None,
        })?;
        yaml += &document(&ClusterRoleBinding {
            metadata: global,
            role_ref: role_ref("ClusterRole"),
            subjects: subjects.clone(),
        })?;
        if !self.lease_rules.is_empty() {
            let metadata = ObjectMeta {
                name: Some(name.clone()),
                ..local
            };
            yaml += &document(&Role {
                metadata: metadata.clone(),
                rules: Some(self.lease_rules.clone()),
            })?;
            yaml += &document(&RoleBinding {
                metadata,
                role_ref: role_ref("Role"),
                subjects,
            })?;
        }
        Ok(yaml)
    }

    fn rules(&self) -> Vec<PolicyRule> {
        let own = |rule| named(&self.export, rule);
        let mut rules = vec![
            own(rule(APIS, "apiexports/content", &self.content_verbs)),
            own(rule(APIS, "apiexportendpointslices", &["list", "watch"])),
            // Tells the storage version of an API that has several.
            rule(APIS, "apiresourceschemas", &["get"]),
        ];
        if self.publishes {
            // RBAC cannot hold a create to one name.
            rules.push(rule(APIS, "apiresourceschemas", &["create"]));
            rules.push(rule(APIS, "apiexports", &["create"]));
            rules.push(own(rule(
                APIS,
                "apiexports",
                &["get", "list", "watch", "update"],
            )));
        }
        rules
    }
}

fn rule(group: &str, resource: &str, verbs: &[impl AsRef<str>]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(owned(&[group])),
        resources: Some(owned(&[resource])),
        verbs: owned(verbs),
        ..PolicyRule::default()
    }
}

fn named(name: &str, rule: PolicyRule) -> PolicyRule {
    PolicyRule {
        resource_names: Some(owned(&[name])),
        ..rule
    }
}

fn owned(words: &[impl AsRef<str>]) -> Vec<String> {
    words.iter().map(|word| word.as_ref().to_owned()).collect()
}
