use crate::support::{Fault, World, eventually, scenarios, widget_crd};
use crate::sweep::program::{Ran, Widgets};
use serde_json::{Value, json};

scenarios!(label_and_delete, set, changes_after_the_list, lost_replies);

async fn label_and_delete(world: World) {
    let widgets = Widgets::arrange(&world).await;
    let run =
        async |verb, rest, expected: &[&str]| widgets.sweep(verb, rest).await.shows(0, expected);
    let both = ["a v1 updated", "a v2 updated"];
    run("label", "example.io/x=y -l expired --dry-run", &both).await;
    run("label", "example.io/x=y -l expired", &both).await;
    run(
        "label",
        "example.io/x=y",
        &["a v1 unchanged", "a v2 unchanged", "b v1 updated"],
    )
    .await;
    run("label", "example.io/x- -l expired", &both).await;
    assert_eq!(
        widgets.get(1, "a").await.unwrap()["metadata"]["labels"],
        json!({"expired": "true"})
    );

    let hold = json!({"metadata": {"finalizers": ["example.io/hold"]}});
    world.workspace(1).merge(&widgets.path(1, "a"), hold).await;
    run(
        "delete",
        "--all --dry-run",
        &["a v1 deleted", "a v2 deleting", "b v1 deleted"],
    )
    .await;
    run(
        "delete",
        "-l expired=true",
        &["a v1 deleted", "a v2 deleting"],
    )
    .await;
    assert!(widgets.get(0, "a").await.is_none() && widgets.get(0, "b").await.is_some());
}

async fn set(world: World) {
    let widgets = Widgets::arrange(&world).await;
    let mut crd = widget_crd(world.group(), "v2", &["v2"]);
    let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"]["spec"]["properties"]["shape"] = json!({"type": "string"});
    world.workspace(1).install(crd).await;
    let set = async |edit: &str| widgets.sweep("set", &format!("{edit} -l expired")).await;

    let both = ["a v1 updated", "a v2 updated"];
    set("/spec/size=9007199254740993 --dry-run")
        .await
        .shows(0, &both);
    set("/spec/size=9007199254740993").await.shows(0, &both);
    set("/spec/size=9007199254740993")
        .await
        .shows(0, &["a v1 unchanged", "a v2 unchanged"]);
    set(r#"/status/phase="Done""#).await.shows(0, &both);
    set(r#"/metadata/annotations/example.io~1n="1""#)
        .await
        .shows(0, &both);
    set("/spec/size/deeper=1")
        .await
        .shows(1, &["a v1 failed", "a v2 failed"]);
    let ran = set(r#"/spec/shape="a=b""#).await;
    ran.shows(1, &["a v1 failed", "a v2 updated"]);
    assert!(ran.stdout.contains("spec.shape"), "{ran:?}");

    let stored = widgets.get(1, "a").await.unwrap();
    assert_eq!(
        stored["spec"],
        json!({"size": 9_007_199_254_740_993_i64, "shape": "a=b"})
    );
    assert_eq!(stored["status"]["phase"], "Done");
    assert_eq!(stored["metadata"]["annotations"]["example.io/n"], "1");
    assert_eq!(widgets.get(0, "b").await.unwrap()["spec"], Value::Null);
}

/// Runs sweep, and `meddle` between its list and its writes.
async fn race(
    widgets: &Widgets<'_>,
    verb: &str,
    rest: &str,
    meddle: impl Future<Output = ()>,
) -> Ran {
    let tap = widgets.0.tap();
    tap.clear_requests();
    // Requests for the Shards and for /readyz may come before the list of the objects.
    let workspace = format!("/clusters/{}/", widgets.0.workspace(0).cluster());
    let is_in_workspace = move |path: &str| path.starts_with(&workspace);
    tap.inject(move |request| {
        is_in_workspace(&request.path).then_some(Fault::status(429).retry_after(1))
    });
    let between = async {
        let is_held = async || {
            tap.requests()
                .into_iter()
                .find(|request| request.status == 429)
        };
        eventually("sweep to turn to a workspace", is_held).await;
        meddle.await;
        tap.heal();
    };
    tokio::join!(widgets.sweep(verb, rest), between).0
}

async fn changes_after_the_list(world: World) {
    let (widgets, space) = (Widgets(&world), world.workspace(0));
    space
        .install(widget_crd(world.group(), "v1", &["v1"]))
        .await;
    for (verb, edit, churned) in [
        ("label", "x=y", "updated"),
        ("set", "/spec/size=7", "updated"),
        ("delete", "", "changed"),
    ] {
        let path = |name| widgets.path(0, name);
        for name in ["churned", "removed", "recreated", "spared"] {
            space.delete(&path(name)).await;
            widgets.add(0, name, json!({"expired": "true"})).await;
        }
        let mut untouched = Vec::new();
        let meddle = async {
            space
                .merge(&path("churned"), json!({"spec": {"color": "blue"}}))
                .await;
            space.delete(&path("removed")).await;
            space.delete(&path("recreated")).await;
            untouched.push(Some(
                widgets
                    .add(0, "recreated", json!({"expired": "true"}))
                    .await,
            ));
            untouched.push(Some(
                space
                    .merge(&path("spared"), json!({"metadata": {"labels": null}}))
                    .await,
            ));
        };
        let ran = race(&widgets, verb, &format!("{edit} -l expired"), meddle).await;
        let churned = format!("churned v1 {churned}");
        ran.shows(
            0,
            &[
                &churned,
                "recreated v1 replaced",
                "removed v1 gone",
                "spared v1 changed",
            ],
        );
        assert_eq!(
            untouched,
            [
                widgets.get(0, "recreated").await,
                widgets.get(0, "spared").await
            ]
        );
    }
}

async fn lost_replies(world: World) {
    let widgets = Widgets::arrange(&world).await;
    for (verb, rest) in [
        ("set", "/spec/size=7 -l !expired"),
        ("label", "expired=true -l !expired"),
    ] {
        let mut fault = Some(Fault::lost_reply());
        world
            .tap()
            .inject(move |request| fault.take_if(|_| request.method != "GET"));
        widgets.sweep(verb, rest).await.shows(0, &["b v1 updated"]);
    }
}
