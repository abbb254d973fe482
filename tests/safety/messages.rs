//! Errors show names, fields, patterns and reasons, and no values.

use crate::setup::{Setup, TOKEN, read};
use crate::support::{Log, World, scenarios, widget_crd};
use kcp_kube::{Client, Error, ErrorKind, testing::Fault};
use serde_json::{Value, json};
use tracing::instrument::WithSubscriber;

const VALUE: &str = "hunter2-hunter2";

scenarios!(
    a_refused_secret,
    a_refused_value,
    an_error_of_kube,
    a_warning_is_logged_once
);

#[track_caller]
pub(crate) fn assert_says(error: &Error, parts: &[&str]) {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    for shown in chain.map(|error| format!("{error} {error:?}")) {
        assert!(!shown.contains(VALUE) && !shown.contains(TOKEN), "{shown}");
    }
    for part in parts {
        assert!(error.to_string().contains(part), "{part} in {error}");
    }
}

fn secret(namespace: &str, name: &str, field: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, field: {"k": VALUE}})
}

async fn a_refused_secret(world: World) {
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(world.workspace(0).cluster()).unwrap();
    let refusal = async |body| workspace.create("secrets", &body).await.unwrap_err();

    let error = refusal(secret("missing", "s", "stringData")).await;
    assert_says(&error, &[r#"namespaces "missing" not found"#]);
    assert_eq!(error.reason(), Some("NotFound"));
    let error = refusal(secret(world.namespace(), "Bad_Name", "stringData")).await;
    assert_says(&error, &["metadata.name", r#""Bad_Name""#, "RFC 1123"]);
    assert_eq!(error.reason(), Some("Invalid"));
    let error = refusal(secret(world.namespace(), "s", "stringDta")).await;
    assert_says(&error, &[r#"unknown field "stringDta""#]);
}

async fn a_refused_value(world: World) {
    let mut crd = widget_crd(world.group(), "v1", &["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] = json!({
        "color": {"type": "string", "pattern": "^[a-z]{3,6}$"},
        "shape": {"type": "string", "enum": ["round", "square"]},
    });
    world.workspace(0).install(crd).await;
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(world.workspace(0).cluster()).unwrap();
    for (field, rule) in [
        ("color", &["'^[a-z]{3,6}$'"][..]),
        ("shape", &[r#""round""#, r#""square""#]),
    ] {
        let widget = json!({
            "apiVersion": format!("{}/v1", world.group()), "kind": "Widget",
            "metadata": {"namespace": world.namespace(), "name": "a"}, "spec": {field: VALUE},
        });
        let error = workspace
            .create(world.widgets(), &widget)
            .await
            .unwrap_err();
        assert_says(&error, &[&format!("spec.{field}")]);
        assert_says(&error, rule);
    }
}

async fn an_error_of_kube(world: World) {
    use k8s_openapi::api::core::v1::Secret;
    let client = kube::Client::try_from(world.workspace(0).config()).unwrap();
    let missing = kube::Api::<Secret>::namespaced(client, world.namespace());
    let error = Error::from(missing.get("s").await.unwrap_err());
    assert_says(&error, &[r#"secrets "s" not found"#]);
    assert_eq!(
        (error.kind(), error.status_code(), error.reason()),
        (ErrorKind::NotFound, Some(404), Some("NotFound"))
    );
}

async fn a_warning_is_logged_once(world: World) {
    let mut crd = widget_crd(world.group(), "v1", &["v1"]);
    crd["spec"]["versions"][0]["deprecated"] = true.into();
    world.workspace(0).install(crd).await;
    let client = Client::from_config(world.config()).unwrap();
    let workspace = client.workspace(world.workspace(0).cluster()).unwrap();

    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone());
    let requests = async {
        for _ in 0..3 {
            workspace.list(world.widgets()).await.unwrap();
        }
    };
    requests.with_subscriber(subscriber.finish()).await;
    let text = log.text();
    assert_eq!(text.matches("v1 Widget is deprecated").count(), 1, "{text}");
}

#[test]
fn what_kube_quotes_is_left_out() {
    let api = |message: String, reason| {
        kube::Error::Api(
            kube::core::Status::failure(&message, reason)
                .with_code(400)
                .boxed(),
        )
    };
    let mistyped = serde_json::from_value::<u8>(VALUE.into()).unwrap_err();
    let unparsed = kube::config::Kubeconfig::from_yaml(&format!("users: [{TOKEN}")).unwrap_err();
    let denied = format!(r#"admission webhook "w.example.io" denied the request: {VALUE}"#);
    for (error, cause) in [
        (api(denied, "BadRequest"), "w.example.io"),
        (
            api(format!("echo: {VALUE}"), "Failed to parse error data"),
            "400",
        ),
        (kube::Error::SerdeError(mistyped), "expected u8"),
        (
            kube::Error::InferKubeconfig(unparsed),
            "not a valid kubeconfig",
        ),
    ] {
        assert_says(&error.into(), &[cause]);
    }
}

#[tokio::test]
async fn plain_text_is_kept_but_for_what_it_echoes() {
    let setup = Setup::new().await;
    let client = setup.client(setup.yaml(&format!("token: {TOKEN}"))).await;
    let client = client.unwrap();
    read(&client).await.unwrap();
    for (code, text, shown) in [
        (
            403,
            "cluster is not initializing\n".to_owned(),
            "403: cluster is not initializing",
        ),
        (
            401,
            format!("{TOKEN} has expired"),
            "401: [redacted] has expired",
        ),
        (
            400,
            format!("a\u{1b}[2J\r\nb{}", " long".repeat(9000)),
            "a [2J  b long",
        ),
        (400, "<html><body>".to_owned(), "400: Bad Request"),
    ] {
        setup.kcp.inject(Fault::text(code, &text).times(1));
        let error = read(&client).await.unwrap_err();
        assert_says(&error, &[shown]);
        assert!(error.to_string().len() < 1500 && error.reason().is_none());
    }

    let workspace = client.workspace("root:team").unwrap();
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"namespace": "default", "name": "a"}, "data": {"k": VALUE}});
    let echo = Fault::text(400, &format!("blocked {VALUE} in {body}"));
    setup.kcp.inject(echo.on_path("/configmaps").times(1));
    let error = workspace.create("configmaps", &body).await.unwrap_err();
    assert_says(&error, &["blocked [redacted] in [redacted]"]);
}
