//! No token and no Secret data in logs at trace level, in errors, or in `Debug`.

use crate::setup::{Setup, TOKEN, credential, read};
use crate::support::{APPLY, Log, MERGE_PATCH, World, eventually, widget_crd};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use kcp_kube::{Client, Error, Patch, testing::Fault};
use serde_json::{Value, json};
use std::fmt::Debug;

const DATA: &str = "hunter2-hunter2";

fn show(value: &impl Debug) {
    tracing::info!("{value:?} {value:#?}");
}

fn show_error(error: Error) {
    let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
    chain.for_each(|error| tracing::info!("{error} {error:?}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_leaks() {
    let log = Log::capture_all();
    let mut secrets = vec![
        DATA.to_owned(),
        BASE64_STANDARD.encode(DATA),
        TOKEN.to_owned(),
    ];
    objects(World::embedded().await).await;
    if let Some(world) = World::real().await {
        let user = serde_json::to_value(world.config().auth_info).unwrap();
        secrets.extend(user["token"].as_str().map(str::to_owned));
        objects(world).await;
    }
    credentials().await;

    let text = log.text();
    assert!(text.contains("TRACE") && text.contains("[redacted]"));
    for secret in secrets {
        let as_numbers = format!("{:?}", secret.as_bytes());
        let leaks = |line: &&str| {
            line.contains(&secret) || line.contains(as_numbers.trim_matches(['[', ']']))
        };
        assert_eq!(text.lines().find(leaks), None);
    }
}

async fn objects(world: World) {
    let builder = Client::builder().endpoint_config(world.config());
    show(&builder);
    let (client, space) = (builder.config(world.config()).unwrap(), world.workspace(0));
    let workspace = client.workspace(space.cluster()).unwrap();
    let encoded = BASE64_STANDARD.encode(DATA);
    // kubectl keeps a copy of the data in this annotation.
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": encoded});
    let metadata = json!({"namespace": world.namespace(), "name": "s", "labels": world.labels(), "annotations": annotations});
    let body =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": encoded}});
    let created = workspace.create("secrets", &body).await.unwrap();
    let secret = created.object().unwrap();
    let informer = || workspace.informer("secrets").labels(world.label());
    let typed = informer().typed::<Secret>().start().unwrap();
    let held = eventually("the Secret", async || typed.store().list().pop()).await;
    show(&(
        &client,
        &workspace,
        &created,
        secret,
        &typed,
        typed.store(),
        held,
    ));
    show(&(
        client.get(secret).await,
        workspace.list("secrets").namespace(world.namespace()).await,
    ));

    #[derive(Debug, serde::Deserialize)]
    struct Mistyped {
        #[serde(rename = "data")]
        _data: std::collections::BTreeMap<String, u8>,
    }
    show_error(created.parse::<Mistyped>().unwrap_err());
    let mistyped = informer().full::<Mistyped>().start().unwrap();
    let status = mistyped.settled().await;
    assert_eq!(status.undecodable().count(), 1);
    show(&status);

    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    let widget = json!({"apiVersion": format!("{}/v1", world.group()), "kind": "Widget", "metadata": {"name": "a"}, "spec": {"color": DATA}});
    let path = format!("/apis/{}/v1/namespaces/default/widgets/a", world.group());
    space
        .raw("PATCH", &format!("{path}?fieldManager=t"), APPLY, widget)
        .await
        .ok();
    let strict = format!("{path}?fieldValidation=Strict");
    let quoting = space
        .raw("PATCH", &strict, MERGE_PATCH, json!({"unknown": 1}))
        .await;
    assert!(
        quoting.body.contains(DATA),
        "the server quotes the object: {}",
        quoting.body
    );
    let widget = workspace
        .get(world.widgets(), Some("default"), "a")
        .metadata();
    let widget = widget.await.unwrap().found().unwrap();

    for (object, change) in [
        (secret, json!({"unknown": 1})),
        (secret, json!({"data": {"k": DATA}})),
        (secret, json!({"data": DATA})),
        (secret, json!({"type": DATA})),
        (&widget, json!({"unknown": 1})),
        (&widget, json!({"spec": {"size": {"a": DATA}}})),
    ] {
        // The embedded server has no schemas for built-ins, and would accept some of these.
        if object == secret && world.kcp().is_some() {
            continue;
        }
        let patch = Patch::merge("v1", &change);
        show(&patch);
        show_error(client.patch(object, patch).await.unwrap_err());
        let update = client.update(object, |json: &mut Value, _| {
            json.as_object_mut()
                .unwrap()
                .extend(change.as_object().unwrap().clone());
            Ok(())
        });
        show_error(update.await.unwrap_err());
    }

    // A webhook may quote a Secret without quotes, and a proxy may echo the request.
    if let Some(kcp) = world.kcp() {
        for fault in [
            Fault::status(400).message(&format!("denied: {DATA} is too weak")),
            Fault::text(400, &format!("bad request: token {TOKEN}")),
            Fault::raw(
                200,
                format!(r#"{{"kind": "Secret", "apiVersion": "v1", "metadata": "{DATA}"}}"#),
            ),
        ] {
            kcp.inject(fault.on_path("/secrets/s").times(1));
            show_error(client.delete(secret).await.unwrap_err());
        }
    }
}

async fn credentials() {
    let setup = Setup::new().await;
    setup.file("token", format!("{TOKEN}\n{TOKEN}\n"));
    let token = format!("token: {TOKEN}");
    for kubeconfig in [
        setup.yaml(&format!("token: {TOKEN}-revoked")),
        setup.yaml(&format!("token: [{TOKEN}")),
        setup.yaml(&format!("token: \"{TOKEN}\\n\"")),
        setup.yaml(&format!("exec: {TOKEN}")),
        setup.yaml(&format!("client-key-data: {TOKEN}")),
        setup.yaml("tokenFile: token"),
        setup
            .yaml(&token)
            .replace("http://", &format!("http://me:{TOKEN}@")),
        TOKEN.to_owned(),
    ] {
        show_error(setup.failure(kubeconfig).await);
    }
    let expired = credential(&format!(
        r#""token": "{TOKEN}", "expirationTimestamp": "2020-01-01T00:00:00Z""#
    ));
    for script in [
        format!("echo {TOKEN}; echo {TOKEN} >&2; exit 1"),
        format!("echo 'token: [{TOKEN}'"),
        credential(&format!(r#""expirationTimestamp": "{TOKEN}""#)),
    ] {
        show_error(setup.failure(setup.yaml(&setup.plugin(&script))).await);

        // The same when a plugin that worked is run again, for a token that has expired.
        let client = setup
            .client(setup.yaml(&setup.plugin(&expired)))
            .await
            .unwrap();
        read(&client).await.unwrap();
        setup.plugin(&script);
        show_error(read(&client).await.unwrap_err());
        let plain = client.workspace("root").unwrap().kube_client().unwrap();
        show(&plain.apiserver_version().await.unwrap_err());
    }
}
