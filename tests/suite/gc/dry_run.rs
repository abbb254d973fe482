//! The plan, and its printed forms.

use crate::gc::fixture::{Kind, Stage, Thing, dangling, on_all};
use crate::support::Fault;
use kcp_kube::gc::{Effect, Plan};
use serde_json::json;

on_all!(
    shows_the_whole_cascade,
    names_what_it_cannot_see,
    escapes_names
);

fn effects(plan: &Plan, thing: &Thing) -> Vec<Effect> {
    let entries = plan.entries().iter();
    let own = entries.filter(|entry| entry.uid() == thing.uid());
    own.map(|entry| entry.effect()).collect()
}

async fn shows_the_whole_cascade(stage: Stage) {
    use Effect::*;
    let site = &stage.two;
    let garbage = site.widget("garbage", &[dangling()]).await;
    let child = site.map("child", &[garbage.reference()]).await;
    let pinned = site.pinned("pinned", &[child.reference()]).await;
    let behind = site.map("behind", &[pinned.reference()]).await;
    let both = [child.reference(), behind.reference()];
    let shared = site.map("shared", &both).await;
    let (kind, strict) = (site.map("kind", &[]).await, site.map("strict", &[]).await);
    let spared = site.widget("spared", &[kind.reference()]).await;
    let awaited = site.widget("awaited", &[strict.blocking()]).await;
    strict.set_owners(&[awaited.blocking()]).await;
    let odd = json!({"apiVersion": "no.example/v1", "kind": "Odd", "name": "x", "uid": "x"});
    let unproven = site.map("unproven", &[odd]).await;
    let namesake = stage.one.widget("garbage", &[]).await;
    kind.delete("Orphan").await;
    strict.delete("Foreground").await;

    let plan = stage.collector().plan().await.unwrap();
    for (thing, expected) in [
        (&garbage, &[Delete][..]),
        (&child, &[Delete]),
        (&pinned, &[Delete]),
        (&behind, &[]),
        (&shared, &[Detach]),
        (&kind, &[Release]),
        (&spared, &[Detach]),
        (&strict, &[Release]),
        (&awaited, &[Unblock, Delete, Release]),
        (&unproven, &[Keep]),
        (&namesake, &[]),
    ] {
        assert_eq!(effects(&plan, thing), expected, "{}\n{plan}", thing.path);
    }
    let (cluster, group, namespace) = (site.space.cluster(), &site.group, &site.namespace);
    let line = format!(
        "delete  configmaps {cluster}|{namespace}/child: its owner Widget.{group} garbage would be gone\n"
    );
    assert!(plan.to_string().contains(&line), "{plan}");
    assert!(plan.to_string().contains("still wait for example.io/pin"));
    let arrow = format!(
        r#""{cluster}|{}" -> "{cluster}|{}""#,
        garbage.uid(),
        child.uid()
    );
    assert!(plan.to_graphviz().contains(&arrow));
    let requests = stage.world.requests();
    assert!(requests.iter().all(|request| request.method == "GET"));
}

async fn names_what_it_cannot_see(stage: Stage) {
    let owner = stage.one.map("owner", &[]).await;
    owner.delete("Orphan").await;
    let tap = stage.world.tap();
    tap.inject(|request| (request.path.ends_with("/secrets")).then_some(Fault::status(403)));
    let plan = stage.collector().plan().await.unwrap();
    assert_eq!(effects(&plan, &owner), [Effect::Keep]);
    assert!(plan.unseen().iter().any(|gap| gap.starts_with("secrets (")));
    assert!(
        plan.to_string().contains("may be unseen: secrets ("),
        "{plan}"
    );
}

async fn escapes_names(stage: Stage) {
    let odd = "x\"]; evil [label=\"\\N &lt;\nline\\";
    let owner = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "none", "uid": odd});
    let metadata = json!({"ownerReferences": [owner]});
    let role = stage.one.make(Kind::ClusterRole, odd, metadata).await;
    let plan = stage.collector().plan().await.unwrap();
    assert_eq!(effects(&plan, &role), [Effect::Delete]);
    let lines = plan.entries().len() + plan.unseen().len();
    assert_eq!(plan.to_string().lines().count(), lines);

    let graph = plan.to_graphviz();
    assert!(
        graph.contains("evil") && graph.contains("&amp;lt;"),
        "{graph}"
    );
    for line in graph.lines() {
        let bare = line.replace("\\\\", "").replace("\\\"", "");
        assert!(!bare.contains("\\N"), "{line}");
        let parts = Vec::from_iter(bare.split('"'));
        assert_eq!(parts.len() % 2, 1, "{line}");
        assert!(
            !parts.iter().step_by(2).any(|it| it.contains("evil")),
            "{line}"
        );
    }
}
