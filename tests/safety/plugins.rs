//! How often an exec plugin runs, and what it is told.

use crate::network::relay;
use crate::setup::{Setup, TOKEN, credential, read, read_at};
use crate::support::eventually;
use futures_util::future::try_join_all;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kcp_kube::Client;
use serde_json::Value;
use std::time::Duration;

fn token_until(expiry: Timestamp) -> String {
    credential(&format!(
        r#""token": "{TOKEN}", "expirationTimestamp": "{expiry}""#
    ))
}

#[tokio::test]
async fn one_run_serves_all_servers_also_in_the_tokens_last_minute() {
    let setup = Setup::new().await;
    let script = token_until(Timestamp::now() + SignedDuration::from_secs(59));
    let client = setup.client(setup.yaml(&setup.plugin(&script))).await;
    let client = client.unwrap();
    let urls = [setup.kcp.url(), relay(&setup.kcp.url()).await];
    let reads = urls.iter().cycle().take(8).map(|url| read_at(&client, url));
    try_join_all(reads).await.unwrap();
    let plain = client.workspace("root").unwrap().kube_client().unwrap();
    plain.list_api_groups().await.unwrap();
    assert_eq!(setup.plugin_runs(), 1);
}

#[tokio::test]
async fn it_runs_again_when_its_token_has_expired() {
    let setup = Setup::new().await;
    let user = setup.plugin(&token_until(Timestamp::UNIX_EPOCH));
    let client = setup.client(setup.yaml(&user)).await.unwrap();
    read(&client).await.unwrap();
    let before = setup.plugin_runs();
    setup.plugin(&token_until(
        Timestamp::now() + SignedDuration::from_hours(1),
    ));
    read(&client).await.unwrap();
    read(&client).await.unwrap();
    assert_eq!(setup.plugin_runs(), before + 1);
}

#[tokio::test]
async fn it_runs_again_when_its_token_is_refused() {
    let setup = Setup::new().await;
    setup.file("token", TOKEN);
    let user = setup.plugin(&credential(r#""token": "$(cat token)""#));
    let client = setup.client(setup.yaml(&user)).await.unwrap();
    read(&client).await.unwrap();
    setup.kcp.root_shard().require_token("second");
    setup.file("token", "second");
    eventually("the new token", async || read(&client).await.ok()).await;
    read_at(&client, &relay(&setup.kcp.url()).await)
        .await
        .unwrap();
    assert_eq!(setup.plugin_runs(), 2);
}

#[tokio::test]
async fn a_login_outlasts_the_request_that_began_it() {
    let setup = Setup::new().await;
    let token = credential(&format!(r#""token": "{TOKEN}""#));
    let wait = "while [ -e runs ] && [ ! -e logged-in ]; do sleep 0.05; done";
    let kubeconfig = setup.yaml(&setup.plugin(&format!("{wait}\n{token}")));
    let client = Client::builder().timeout(Duration::from_millis(300));
    let client = client.kubeconfig(setup.file("config", kubeconfig)).await;
    let client = client.unwrap();
    for _ in 0..2 {
        read(&client).await.unwrap_err();
    }
    setup.file("logged-in", "");
    eventually("the login", async || read(&client).await.ok()).await;
    assert_eq!(setup.plugin_runs(), 1);
}

#[tokio::test]
async fn it_is_told_about_the_kubeconfigs_cluster() {
    let setup = Setup::new().await;
    let script = format!(
        "echo \"$KUBERNETES_EXEC_INFO\" > info\n{}",
        credential(r#""token": "$GIVEN""#)
    );
    let settings =
        format!("provideClusterInfo: true, env: [{{name: GIVEN, value: {TOKEN}}}], command:");
    let user = setup.plugin(&script).replace("command:", &settings);
    setup.attempt(setup.yaml(&user)).await.unwrap();
    let info: Value = serde_json::from_str(&setup.read_file("info")).unwrap();
    assert_eq!(info["apiVersion"], "client.authentication.k8s.io/v1");
    assert_eq!(info["spec"]["interactive"], false);
    assert_eq!(info["spec"]["cluster"]["server"], setup.kcp.url());
}
