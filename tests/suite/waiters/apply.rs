use crate::support::{Bare, DEADLINE, Tap, World, eventually, scenarios, unique, widget_crd};
use crate::waiters::common::{BRIEF, answered, own, times_out_with, workspace};
use base64::prelude::{BASE64_STANDARD, Engine};
use kcp_kube::{Error, ErrorKind, Outcome};
use serde_json::{Value, json};
use std::{
    error::Error as _,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, rustls, server::TlsStream};
use tokio_util::task::AbortOnDropHandle;

scenarios!(an_apply_waits_for_its_crd);

async fn an_apply_waits_for_its_crd(world: World) {
    let (workspace, widgets) = (workspace(&world), world.widgets());
    let apply = |timeout, size: u32| {
        let widget = json!({
            "apiVersion": format!("{}/v1", world.group()), "kind": "Widget",
            "metadata": {"namespace": world.namespace(), "name": "a"}, "spec": {"size": size},
        });
        workspace.wait(timeout).apply(&*widgets, &widget)
    };
    let error = eventually("a timeout with a cause", async || {
        let error = apply(BRIEF, 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        let has_cause = error.source().is_some();
        has_cause.then_some(error)
    })
    .await;
    assert!(
        error
            .to_string()
            .contains(&error.source().unwrap().to_string())
    );

    let crd = widget_crd(world.group(), "v1", &["v1"]);
    let (written, ()) = tokio::join!(apply(DEADLINE, 1), world.workspace(0).install(crd));
    assert_eq!(written.unwrap().outcome(), Outcome::Created);

    let rival = || apply(DEADLINE, 2).field_manager("rival");
    let error: Error = rival().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    rival().force().await.unwrap();
}

/// A TLS port that hangs up until it is told that it is up.
struct LatePort {
    port: TcpListener,
    tls: TlsAcceptor,
    is_up: Arc<AtomicBool>,
}

impl axum::serve::Listener for LatePort {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (socket, address) = self.port.accept().await.unwrap();
            if self.is_up.load(SeqCst)
                && let Ok(stream) = self.tls.accept(socket).await
            {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.port.local_addr()
    }
}

/// Serves a webhook that allows everything, and returns its `clientConfig`.
async fn webhook(is_up: Arc<AtomicBool>) -> (Value, AbortOnDropHandle<()>) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[allow(deprecated, reason = "the provider that this crate builds by default")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into());
    let tls = TlsAcceptor::from(Arc::new(tls.unwrap()));
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = json!({
        "url": format!("https://{}/", port.local_addr().unwrap()),
        "caBundle": BASE64_STANDARD.encode(identity.cert.pem()),
    });
    let allow = axum::Router::new().fallback(async |body: String| {
        let mut review: Value = serde_json::from_str(&body).unwrap();
        review["response"] = json!({"uid": review["request"]["uid"], "allowed": true});
        ([("content-type", "application/json")], review.to_string())
    });
    let server = axum::serve(LatePort { port, tls, is_up }, allow);
    let task = tokio::spawn(async { server.await.unwrap() });
    (config, AbortOnDropHandle::new(task))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_apply_waits_for_a_real_webhook() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let (name, is_up) = (unique("hook-"), Arc::new(AtomicBool::new(false)));
    let (client_config, _server) = webhook(is_up.clone()).await;
    let hook = json!({
        "name": "late.example.io", "clientConfig": client_config, "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "objectSelector": {"matchLabels": {"hook": name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
    });
    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let hooked = json!({"metadata": {"name": name}, "webhooks": [hook]});
    bare.create(hooks, hooked).await;

    let tap = Tap::new(bare.config());
    let workspace = own(tap.config());
    let map = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": "default", "name": name, "labels": {"hook": name}},
    });
    let trial = async || workspace.apply("configmaps", &map).dry_run().await.err();
    eventually("the webhook to be in force", trial).await;
    let brief = workspace.wait(BRIEF);
    let in_vain = async || brief.apply("configmaps", &map).await.unwrap_err();
    times_out_with("calling webhook", in_vain).await;

    tap.clear_requests();
    let apply = workspace.wait(DEADLINE).apply("configmaps", &map);
    let (written, ()) = tokio::join!(apply, async {
        answered(&tap, 500).await;
        is_up.store(true, SeqCst);
    });
    assert_eq!(written.unwrap().outcome(), Outcome::Created);
}
