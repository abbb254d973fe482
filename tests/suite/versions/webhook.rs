//! The hub's conversions as a conversion webhook. The embedded server calls none.

use crate::support::{Bare, Space, World};
use crate::versions::fixture::{Tenant, assert_says, run, v2, widget};
use crate::versions::hub::{observe, replicas};
use crate::versions::types::{HUB_GROUP, V2, grow};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use kcp_kube::versions::{Definition, Hub, Versions};
use kcp_kube::{BoxError, Client, Source};
use kube::client::ConfigExt;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio_rustls::rustls::{ServerConfig, pki_types::PrivateKeyDer};

fn answer(review: Value) -> Value {
    json!(V2::conversions().review(serde_json::from_value(review).unwrap()))
}

#[test]
fn a_review_is_answered_with_the_same_conversions() {
    let ask = |size: Value, version: &str| {
        let mut object = widget(HUB_GROUP, "a");
        object["spec"]["size"] = size;
        let desired = format!("{HUB_GROUP}/{version}");
        let request = json!({"uid": "1", "desiredAPIVersion": desired, "objects": [object]});
        let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
        answer(review)["response"].take()
    };
    let response = ask(3.into(), "v2");
    let converted = &response["convertedObjects"][0];
    assert_eq!(
        json!([
            response["uid"],
            converted["apiVersion"],
            converted["metadata"],
            converted["spec"]["replicas"]
        ]),
        json!(["1", "hub.example.io/v2", {"name": "a"}, 3])
    );
    for (size, version, cause) in [
        (json!(-1), "v2", "missing or negative"),
        (json!("secret"), "v2", "spec.size does not fit"),
        (json!(3), "v3", "no type for the version"),
    ] {
        let response = ask(size, version);
        assert_eq!(
            json!([response["uid"], response["result"]["status"]]),
            json!(["1", "Failure"])
        );
        assert_says(&response, cause);
        assert!(!response.to_string().contains("secret"));
    }
}

/// Serves the hub's conversions on loopback, and returns the `spec.conversion` that names them.
async fn serve() -> Value {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(identity.signing_key.serialize_der()).unwrap();
    // The provider that kube has chosen.
    let mut client = kube::Config::new("https://127.0.0.1".parse().unwrap());
    client.root_cert = Some(Vec::new());
    let provider = client
        .rustls_client_config()
        .unwrap()
        .crypto_provider()
        .clone();
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let service = service_fn(|request: http::Request<Incoming>| async {
        let review = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let body = Full::<bytes::Bytes>::from(answer(review).to_string());
        Ok::<_, BoxError>(
            http::Response::builder()
                .header("content-type", "application/json")
                .body(body)?,
        )
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                let stream = hyper_util::rt::TokioIo::new(stream);
                tokio::spawn(http1::Builder::new().serve_connection(stream, service));
            }
        }
    });
    let client = json!({"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())});
    json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}})
}

async fn a_renamed_field_survives_every_write(space: &Space) {
    let tenant = Tenant::with_crd(space, HUB_GROUP).await.with(["c"]).await;
    let client = Client::from_config(space.config()).unwrap();
    let client = client.with_source(Source::single()).unwrap();
    let widgets = Versions::new(&client, format!("widgets.{HUB_GROUP}")).unwrap();
    let mut renamed = v2(HUB_GROUP, &["replicas"]).to_json();
    renamed["spec"]["conversion"] = serve().await;
    assert!(
        widgets
            .check(&Definition::new(&renamed).unwrap())
            .await
            .unwrap()
            .is_safe()
    );
    space.install(renamed).await;

    let (hub, seen) = observe(&client, "a").await;
    assert_eq!(replicas(&hub, &seen).await, Some(3));
    hub.update(&seen, grow).await.unwrap();
    tenant
        .merge("v1", "b", json!({"metadata": {"labels": {"by": "tenant"}}}))
        .await;
    let (report, lines) = run(widgets.migration().trim()).await;
    assert!(report.is_verified(), "{report:?} {lines:?}");
    assert_eq!(widgets.census().await.unwrap().blockers("v1"), []);

    // Without the webhook, only what is stored at v2 has its field.
    space
        .install(v2(HUB_GROUP, &["replicas"]).versions(["v2"]).to_json())
        .await;
    for (name, replicas) in [("a", 4), ("b", 3), ("c", 3)] {
        assert_eq!(
            tenant.get("v2", name).await["spec"],
            json!({"replicas": replicas})
        );
    }
    tenant.apply("v2", "c", json!({"replicas": 5})).await.ok();
}

mod a_renamed_field_survives_every_write {
    use super::{Bare, World, a_renamed_field_survives_every_write as scenario};

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn bare() {
        if let Some(bare) = Bare::shared().await {
            scenario(&bare).await;
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn kcp() {
        if let Some(world) = World::empty_on_kcp().await {
            scenario(&world.new_workspace().await).await;
        }
    }
}
