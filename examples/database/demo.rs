//! A tenant on another shard binds the export, and orders, resizes and deletes a database.

use crate::{Database, DatabaseSpec};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::api::resource::Quantity};
use kcp_kube::{
    BoxError, Client,
    provider::bind,
    testing::{TestKcp, TestWorkspace},
};
use std::time::Duration;

const DATABASES: &str = "databases.example.io";

/// Runs the provider on an embedded kcp until the tenant is done.
pub(crate) async fn play(
    serve: impl AsyncFnOnce(Client) -> Result<(), BoxError>,
) -> Result<(), BoxError> {
    let kcp = TestKcp::embedded().await?;
    let (provider, tenant) = (
        kcp.create_workspace().await?,
        kcp.create_workspace_on(1).await?,
    );
    tokio::select! {
        ended = serve(provider.client().clone()) => ended,
        ended = order(provider.path(), &tenant) => ended,
    }
}

async fn order(provider: &str, tenant: &TestWorkspace) -> Result<(), BoxError> {
    let (client, workspace) = (tenant.client(), tenant.workspace());
    bind(workspace, provider, "databases")
        .accept_all_claims()
        .await?;
    println!("the tenant has bound the export databases");

    let wait = workspace.wait(Duration::from_secs(60));
    let watch = |resource| wait.object(resource, Some("default"), "orders");
    let has_size = async |size: &str| {
        let secret = watch("secrets").typed::<Secret>();
        let fits = |secret: &Secret| {
            secret
                .data
                .iter()
                .flatten()
                .any(|it| it.1.0 == size.as_bytes())
        };
        secret.until(|secret| fits(secret)).await?;
        let database = watch(DATABASES).condition("Ready").await?;
        println!("the database orders is Ready, and its Secret has the size {size}");
        Ok::<_, BoxError>(database)
    };
    let size = Quantity("1Gi".into());
    let mut database = Database::new("orders", DatabaseSpec { size });
    database.metadata.namespace = Some("default".into());
    workspace.create(DATABASES, &database).await?;
    let database = has_size("1Gi").await?;

    let resize = |database: &mut Database| {
        database.spec.size = Quantity("5Gi".into());
        Ok(())
    };
    client.update_typed(&database, resize).await?;
    has_size("5Gi").await?;

    client.delete(&database).await?;
    watch(DATABASES).deleted().await?;
    watch("secrets").deleted().await?;
    println!("the database and its Secret are gone");
    for event in workspace.list("events").await? {
        println!("Event {}: {}", event["reason"], event["message"]);
    }
    Ok(())
}
