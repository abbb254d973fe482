//! A small API, published and bound.

use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kcp_kube::provider::{Export, Published, bind};
use kcp_kube::testing::{TestKcp, TestWorkspace};
use kcp_kube::{Full, Workspace};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "kit.example.io", version = "v1", kind = "Bucket")]
#[kube(namespaced, status = "BucketStatus")]
pub(super) struct BucketSpec {
    pub(super) region: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
pub(super) struct BucketStatus {
    pub(super) conditions: Option<Vec<Condition>>,
}

pub(super) const BUCKETS: &str = "buckets.kit.example.io";

pub(super) fn export() -> Export {
    let export = Export::new("buckets").resource::<Bucket>();
    export
        .claim("configmaps", &["*"])
        .claim("events", kcp_kube::controller::Recorder::VERBS)
}

/// A provider, and a tenant on the last shard who has bound its [`export`].
pub(super) struct Served {
    pub(super) provider: TestWorkspace,
    pub(super) tenant: TestWorkspace,
    pub(super) published: Published,
}

impl Served {
    pub(super) async fn start(kcp: &TestKcp) -> Self {
        let (provider, tenant) = tokio::join!(kcp.create_workspace(), kcp.create_workspace_on(1));
        let (provider, tenant) = (provider.unwrap(), tenant.unwrap());
        let published = export().publish(provider.workspace()).await.unwrap();
        let binding = bind(tenant.workspace(), provider.path(), "buckets");
        binding.accept_all_claims().await.unwrap();
        Self {
            provider,
            tenant,
            published,
        }
    }

    /// A new bucket as the provider sees it, with its workspace through the virtual workspace.
    pub(super) async fn bucket(&self, name: &str) -> (Full<Bucket>, Workspace) {
        let consumers = self.published.consumers();
        let buckets = consumers.informer_for::<Bucket>().start().unwrap();
        let key = create_bucket(self.tenant.workspace(), name).await;
        let seen = tokio::time::timeout(
            crate::support::DEADLINE,
            buckets.wait_for(&key, |it| it.is_some()),
        );
        let seen = seen.await.unwrap().unwrap();
        let workspace = consumers.workspace_of(&seen);
        (seen, workspace)
    }
}

pub(super) async fn create_bucket(tenant: &Workspace, name: &str) -> kcp_kube::Key {
    let mut bucket = Bucket::new(
        name,
        BucketSpec {
            region: Some("north".into()),
        },
    );
    bucket.metadata.namespace = Some("default".into());
    tenant
        .create(BUCKETS, &bucket)
        .await
        .unwrap()
        .object()
        .unwrap()
        .key()
}

/// Applies printed RBAC, and gives a kubeconfig for its service account.
pub(super) async fn service_account(
    provider: &TestWorkspace,
    yaml: &str,
    name: &str,
) -> tempfile::NamedTempFile {
    for object in serde_saphyr::from_multiple::<Value>(yaml).unwrap() {
        let group = object["apiVersion"]
            .as_str()
            .unwrap()
            .split_once('/')
            .map_or("", |it| it.0);
        let api = provider
            .workspace()
            .resolve_kind(group, object["kind"].as_str().unwrap());
        let api = api.await.unwrap().unwrap();
        provider
            .workspace()
            .create(api.resource(), &object)
            .await
            .unwrap();
    }
    let accounts = kube::Api::<ServiceAccount>::namespaced(
        provider.workspace().kube_client().unwrap(),
        "default",
    );
    let (params, request) = (Default::default(), TokenRequest::default());
    let issued = accounts
        .create_token_request(name, &params, &request)
        .await
        .unwrap();
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(provider.kubeconfig()).unwrap()).unwrap();
    for user in config["users"].as_array_mut().unwrap() {
        user["user"] = json!({"token": issued.status.as_ref().unwrap().token});
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config.to_string()).unwrap();
    file
}
