//! Where credentials may go. A refusal is a `Config` error; an attempt to connect to one of these
//! reserved names would be `Unavailable`.

use crate::setup::{Setup, TOKEN};
use crate::support::{Fault, Tap};
use kcp_kube::{Client, ClientBuilder, ErrorKind, Result, Source};

const PATH: &str = "/services/apiexport/root/widgets";

async fn watch(setup: &Setup, builder: ClientBuilder, server: &str) -> Result<()> {
    let client = builder.config(setup.kcp.config())?;
    let client = client.with_source(Source::virtual_workspace(&format!("{server}{PATH}")))?;
    let status = client.informer("configmaps.v1").start()?.settled().await;
    status.state().error().cloned().map_or(Ok(()), Err)
}

#[tokio::test]
async fn plain_http_and_other_hosts_are_refused() {
    let setup = Setup::new().await;
    let only = || Client::builder().allowed_hosts(["*.kcp.invalid", "one.invalid"]);
    for (builder, server, cause) in [
        (
            Client::builder(),
            "http://shard.invalid",
            "neither https nor on loopback",
        ),
        (
            Client::builder(),
            "http://localhost.invalid",
            "neither https nor on loopback",
        ),
        (
            Client::builder(),
            "http://127.0.0.1.invalid",
            "neither https nor on loopback",
        ),
        (
            Client::builder(),
            "http://127.0.0.1@shard.invalid",
            "may not have a user",
        ),
        (
            only(),
            "http://a.kcp.invalid",
            "neither https nor on loopback",
        ),
        (only(), "https://notkcp.invalid", "allowed hosts"),
        (
            only(),
            "https://a.kcp.invalid.other.invalid",
            "allowed hosts",
        ),
        (only(), "https://sub.one.invalid", "allowed hosts"),
    ] {
        let error = watch(&setup, builder, server).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_host_that_is_not_allowed_gets_no_connection() {
    let setup = Setup::new().await;
    let spec = kcp_kube::testing::ExportSpec::new("widgets");
    let export = setup.kcp.root().export(spec).unwrap();
    let east = setup.kcp.add_shard("east").await.unwrap();
    east.require_token(TOKEN);
    east.create_workspace("consumer")
        .unwrap()
        .bind(&export)
        .unwrap();
    let follow = async |host| {
        let client = Client::builder()
            .allowed_hosts([host])
            .config(setup.kcp.root().config())?;
        let client = client.with_source(Source::endpoint_slice("widgets"))?;
        client
            .informer("apibindings.apis.kcp.io")
            .start()?
            .synced()
            .await
    };
    let has_reached_east = || {
        setup
            .kcp
            .requests()
            .iter()
            .any(|request| request.shard == "east")
    };

    assert_eq!(
        follow("kcp.invalid").await.unwrap_err().kind(),
        ErrorKind::Config
    );
    assert!(!has_reached_east());
    follow("127.0.0.1").await.unwrap();
    assert!(has_reached_east());
}

#[tokio::test]
async fn a_redirect_is_an_error() {
    let setup = Setup::new().await;
    let tap = Tap::new(setup.kcp.config());
    tap.inject(|_| Some(Fault::status(307)));
    let client = Client::from_config(tap.config()).unwrap();
    let error = client
        .workspace("root")
        .unwrap()
        .groups()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("redirects are not followed"),
        "{error}"
    );
    assert_eq!(tap.requests().len(), 1);
}
