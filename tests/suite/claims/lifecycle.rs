//! Ownership, shutdown and health.

use crate::claims::claim_labels;
use crate::support::eventually;
use kcp_kube::{
    claims::Claims,
    controller::Health,
    lease::{Election, Timing},
    testing::{Claim, ExportSpec, Kcp},
};
use serde_json::json;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn a_standby_repairs_once_it_leads_and_ends_on_its_signal() {
    let kcp = Kcp::start().await.unwrap();
    let export = kcp
        .root()
        .export(ExportSpec::new("e").claim(Claim::new("", "configmaps")));
    let team = kcp.create_workspace("team").unwrap();
    team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
        .unwrap();
    team.bind(&export.unwrap()).unwrap();
    let is_labelled = || !claim_labels(&team.get("configmaps", "default/a").unwrap()).is_empty();

    let (client, stop) = (kcp.client().unwrap(), CancellationToken::new());
    let election = Election::new(&client.workspace("root").unwrap(), "default", "claims")
        .timing(Timing::new(Duration::from_secs(12)));
    let leader = election.clone().start().unwrap();
    drop(leader.lead().await.unwrap());
    let builder = Claims::builder(&client)
        .ownership(election.start().unwrap().ownership())
        .graceful_shutdown_on(stop.clone().cancelled_owned());
    let health = builder.health();
    assert!(matches!(health.get(), Health::Starting));
    let claims = builder.start().await.unwrap();
    let run = tokio::spawn(claims.run());
    eventually("readiness", async || health.get().is_ready().then_some(())).await;
    assert!(!claims.audit().await.is_empty() && !is_labelled());

    leader.step_down().await.unwrap();
    eventually("the label", async || is_labelled().then_some(())).await;
    stop.cancel();
    run.await.unwrap().unwrap();
    assert!(matches!(health.get(), Health::Stopped));
}
