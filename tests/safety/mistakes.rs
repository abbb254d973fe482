//! The usual mistakes, and what each is answered with.

use crate::setup::Setup;
use crate::support::Bare;
use kcp_kube::{Client, Error, ErrorKind};

async fn refusal(config: kube::Config) -> Error {
    let informer = Client::from_config(config)
        .unwrap()
        .informer("configmaps")
        .start()
        .unwrap();
    informer.synced().await.unwrap_err()
}

#[track_caller]
fn assert_names(error: Error, kind: ErrorKind, cause: &str) {
    assert!(
        error.kind() == kind && error.to_string().contains(cause),
        "{error:?}"
    );
}

#[tokio::test]
async fn a_wildcard_without_the_rights_for_one() {
    let Setup { kcp, .. } = Setup::new().await;
    assert_names(
        refusal(kcp.front_proxy_config()).await,
        ErrorKind::Forbidden,
        "front proxy",
    );
    assert_names(
        refusal(kcp.root().provider_config()).await,
        ErrorKind::Forbidden,
        "APIExport endpoint",
    );
    let mut anonymous = kcp.config();
    anonymous.auth_info.token = None;
    assert_names(
        refusal(anonymous).await,
        ErrorKind::Unauthorized,
        "credentials",
    );
}

#[tokio::test]
async fn a_server_that_is_not_kcp() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    assert_names(
        refusal(bare.space().config()).await,
        ErrorKind::Config,
        "not a kcp shard",
    );
    assert_names(
        refusal(bare.unprivileged().config()).await,
        ErrorKind::Forbidden,
        "plain Kubernetes",
    );
}

#[tokio::test]
async fn a_misspelt_resource_or_workspace() {
    let Setup { kcp, .. } = Setup::new().await;
    let client = kcp.client().unwrap();
    let status = client
        .informer("confgimaps")
        .start()
        .unwrap()
        .settled()
        .await;
    assert!(status.state().is_waiting() && status.state().to_string().contains("misspelt"));
    assert_names(
        client.informer("ConfigMap").start().unwrap_err(),
        ErrorKind::InvalidInput,
        "spelled like",
    );

    let get = async |workspace, resource| {
        client
            .workspace(workspace)?
            .get(resource, Some("default"), "a")
            .await
    };
    assert_names(
        get("root:team", "confgimaps").await.unwrap_err(),
        ErrorKind::NotServed,
        "does not serve",
    );
    assert_names(
        get("root:taem", "configmaps.v1").await.unwrap_err(),
        ErrorKind::NotFound,
        "root:taem",
    );
}
