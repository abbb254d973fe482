//! Triggers and finalizers, on the embedded and the real servers.

use crate::controllers::fixture::{Log, connect};
use crate::support::{World, eventually, scenarios};
use kcp_kube::{
    Client, Informer, Key, Object,
    controller::{Controller, Trigger, finalizer, predicates},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

scenarios!(
    owned_and_mapped_objects_trigger_in_their_own_workspace,
    a_finalizer_holds_until_the_clean_up_works
);

fn watch(client: &Client, world: &World, resource: &str) -> Informer {
    client
        .informer(resource)
        .namespace(world.namespace())
        .start()
        .unwrap()
}

fn path(world: &World, rest: &str) -> String {
    format!("/api/v1/namespaces/{}/{rest}", world.namespace())
}

async fn create(world: &World, space: usize, kind: &str, metadata: Value) -> Value {
    let body = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    world
        .workspace(space)
        .create(&path(world, &format!("{}s", kind.to_lowercase())), body)
        .await
}

async fn owned_and_mapped_objects_trigger_in_their_own_workspace(world: World) {
    let (client, log) = (connect(world.config()), Log::default());
    let owner = create(&world, 0, "ConfigMap", json!({"name": "a"})).await;
    create(&world, 1, "ConfigMap", json!({"name": "a"})).await;
    let maps = watch(&client, &world, "configmaps");
    let (resource, secrets) = (maps.resource().clone(), watch(&client, &world, "secrets"));
    let (seen, first) = (log.clone(), world.workspace(0).cluster().to_owned());
    let run = Controller::new(Trigger::new(maps).predicate(predicates::labels))
        .concurrency(1)
        .owns(&secrets)
        .watches(&secrets, move |secret: &Object| {
            Some(Key::new(
                &resource,
                secret.cluster(),
                secret.namespace(),
                secret.label("for")?,
            ))
        })
        .run(move |request| {
            let space = usize::from(request.key().cluster().as_str() != first);
            let state = match (request.object(), request.departed()) {
                (Some(_), _) => "present",
                (_, Some(_)) => "departed",
                _ => "absent",
            };
            seen.done(format!("{space} {} {state}", request.key().name()))
        });
    let _run = AbortOnDropHandle::new(tokio::spawn(run));
    log.sees("0 a present", 1).await;
    log.sees("1 a present", 1).await;

    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": owner["metadata"]["uid"]}]);
    create(
        &world,
        0,
        "Secret",
        json!({"name": "owned", "ownerReferences": owners}),
    )
    .await;
    log.sees("0 a present", 2).await;

    // Neither another workspace's UID nor a change that the predicate ignores triggers `a`.
    let other = world.workspace(1);
    other
        .merge(&path(&world, "configmaps/a"), json!({"data": {"k": "v"}}))
        .await;
    create(&world, 1, "ConfigMap", json!({"name": "marker"})).await;
    // kcp's garbage collector may take the first one, whose owner is in another workspace.
    create(
        &world,
        1,
        "Secret",
        json!({"name": "stray", "ownerReferences": owners}),
    )
    .await;
    create(
        &world,
        1,
        "Secret",
        json!({"name": "s", "labels": {"for": "old"}}),
    )
    .await;
    log.sees("1 marker present", 1).await;
    log.sees("1 old absent", 1).await;
    assert_eq!(log.count("1 a present"), 1);

    other
        .merge(
            &path(&world, "secrets/s"),
            json!({"metadata": {"labels": {"for": "new"}}}),
        )
        .await;
    log.sees("1 old absent", 2).await;
    log.sees("1 new absent", 1).await;
    other
        .merge(
            &path(&world, "configmaps/a"),
            json!({"metadata": {"labels": {"k": "v"}}}),
        )
        .await;
    log.sees("1 a present", 2).await;
    other.delete(&path(&world, "configmaps/a")).await;
    log.sees("1 a departed", 1).await;
}

async fn a_finalizer_holds_until_the_clean_up_works(world: World) {
    let (client, log) = (connect(world.config()), Log::default());
    // The namespace also holds `kube-root-ca.crt`.
    let maps = client.informer("configmaps").namespace(world.namespace());
    let maps = maps.fields("metadata.name=a").start().unwrap();
    let seen = log.clone();
    let run = Controller::new(maps).run(move |request| {
        let (client, log) = (client.clone(), seen.clone());
        async move {
            let Some(object) = request.object() else {
                return log.done("gone").await;
            };
            finalizer(&client, "example.io/hold", object, |step| async move {
                match (format!("{step:?}").as_str(), log.note(format!("{step:?}"))) {
                    ("Cleanup", ..=2) => Err("not yet".into()),
                    _ => log.done("ok").await,
                }
            })
            .await
        }
    });
    let _run = AbortOnDropHandle::new(tokio::spawn(run));
    let (space, map) = (world.workspace(0), path(&world, "configmaps/a"));
    create(&world, 0, "ConfigMap", json!({"name": "a"})).await;
    log.sees("Apply", 1).await;
    assert_eq!(
        space.get(&map).await.unwrap()["metadata"]["finalizers"],
        json!(["example.io/hold"])
    );
    space.delete(&map).await;
    eventually("the object to go", async || {
        space.get(&map).await.is_none().then_some(())
    })
    .await;
    assert!(log.count("Cleanup") >= 3);
}
