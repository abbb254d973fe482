//! Each of these ends sweep with status 1 and the cause.

use crate::support::{Bare, Fault, World};
use crate::sweep::program::{Ran, Widgets, command, sweep};
use futures_util::future::join_all;
use std::path::Path;

/// A list, a watch and a write, of one resource and of all.
async fn nothing_works(kubeconfig: &Path, flags: &str, cause: &str) {
    let lines = [
        "list configmaps",
        "list configmaps --watch",
        "list * --watch",
        "label * a=b -l c=d",
    ];
    let run = async |line| {
        sweep(kubeconfig, &format!("{line} {flags}"))
            .await
            .fails_with(cause)
    };
    join_all(lines.map(run)).await;
}

#[tokio::test]
async fn refusals() {
    let world = World::embedded().await;
    for (code, cause) in [(401, "credentials"), (403, "admin kubeconfig")] {
        world.tap().inject(move |_| Some(Fault::status(code)));
        nothing_works(&world.kubeconfig(), "", cause).await;
        nothing_works(&world.kubeconfig(), "--endpoint-slice s", &code.to_string()).await;
    }
    nothing_works(
        &world.kubeconfig().with_extension("missing"),
        "",
        "cannot read it",
    )
    .await;
}

#[tokio::test]
async fn a_server_that_cannot_be_reached() {
    let fail = async |fault: Fault, cause| {
        let world = World::embedded().await;
        world.tap().inject(move |_| Some(fault.clone()));
        nothing_works(&world.kubeconfig(), "", cause).await;
    };
    tokio::join!(
        fail(Fault::disconnect(), "the connection failed"),
        fail(Fault::hang(), "no answer")
    );
}

#[tokio::test]
async fn a_server_that_is_not_kcp() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    nothing_works(&bare.space().kubeconfig(), "", "--single").await;
    nothing_works(&bare.unprivileged().kubeconfig(), "--single", "403").await;
}

#[tokio::test]
async fn a_resource_that_nobody_serves() {
    let world = World::embedded().await;
    for line in ["list wigdets.example.io", "delete wigdets.example.io --all"] {
        sweep(&world.kubeconfig(), line)
            .await
            .fails_with("misspelt");
    }
}

#[tokio::test]
async fn one_bad_object_or_workspace_does_not_stop_the_rest() {
    let world = World::embedded().await;
    let widgets = Widgets::arrange(&world).await;
    let workspace = world.kcp().unwrap().workspace("root:one").unwrap();
    workspace.corrupt(&world.widgets(), "b").unwrap();
    let ran = widgets.sweep("label", "x=y").await;
    ran.shows(1, &["a v1 updated", "a v2 updated"]);
    assert!(ran.stderr.contains("default/b"), "{ran:?}");

    workspace.heal(&world.widgets(), "b").unwrap();
    let closed = world.workspace(1).cluster().to_owned();
    world
        .tap()
        .inject(move |request| request.path.contains(&closed).then_some(Fault::status(403)));
    widgets
        .sweep("delete", "--all")
        .await
        .shows(1, &["a v1 deleted", "a v2 failed", "b v1 deleted"]);
}

#[tokio::test]
async fn a_passing_failure_is_none() {
    let world = World::embedded().await;
    let widgets = Widgets::arrange(&world).await;
    let mut fault = Some(Fault::status(429).retry_after(1));
    world
        .tap()
        .inject(move |request| fault.take_if(|_| request.path.ends_with("/widgets")));
    widgets
        .sweep("list", "-l !expired")
        .await
        .shows(0, &["b v1 added"]);
}

#[tokio::test]
async fn a_closed_stdout_ends_it_quietly() {
    let world = World::embedded().await;
    // The world's own namespaces: those in kcp's system clusters would get a note on stderr.
    let label = format!(
        "label namespaces a=b -l kubernetes.io/metadata.name={}",
        world.namespace()
    );
    for (line, code) in [("list namespaces", 0), (&*label, 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(
            command(&world.kubeconfig(), line)
                .stdout(writer)
                .spawn()
                .unwrap(),
        )
        .await;
        assert_eq!((ran.code, &*ran.notes()), (Some(code), ""));
    }
}
