//! Kubernetes' rules, and where the collector departs from them.

use crate::gc::fixture::{Kind, PIN, Stage, Thing, dangling, on_all};
use crate::support::widget_crd;
use kcp_kube::gc::HoldKind;
use serde_json::json;

on_all!(
    background,
    foreground,
    orphan,
    own_finalizer_picks_the_policy,
    cycles,
    a_released_dependent_is_no_sign_of_a_cycle,
    scopes,
    freed_of_an_invalid_reference,
    scope_differs_between_workspaces,
    owner_at_a_retired_version,
    events_are_collected,
    live_owners_cost_no_reads,
);

async fn background(stage: Stage) {
    let mut chains = Vec::new();
    for site in [&stage.one, &stage.two] {
        let head = site.widget("head", &[]).await;
        let middle = site.map("middle", &[head.reference()]).await;
        let tail = site.widget("tail", &[middle.reference()]).await;
        chains.push([head, middle, tail]);
    }
    let (site, head) = (&stage.two, &chains[1][0]);
    let other = site.map("other", &[]).await;
    let both = [head.reference(), other.reference()];
    let shared = site.widget("shared", &both).await;
    let old = site.widget("reborn", &[]).await;
    let heir = site.map("heir", &[old.reference()]).await;
    old.delete("Background").await;
    let reborn = site.widget("reborn", &[]).await;

    let _gc = stage.start();
    heir.goes().await;
    head.delete("Background").await;
    chains[1][2].goes().await;
    chains[1][1].goes().await;
    shared.is_left_with(&[other.reference()]).await;
    other.delete("Background").await;
    shared.goes().await;
    for namesake in chains[0].iter().chain([&reborn]) {
        namesake.is_untouched().await;
    }
}

async fn foreground(stage: Stage) {
    let (site, gc) = (&stage.two, stage.start());
    let head = site.widget("head", &[]).await;
    let middle = site.map("middle", &[head.blocking()]).await;
    let tail = site.pinned("tail", &[middle.blocking()]).await;
    let loose = site.pinned("loose", &[head.reference()]).await;
    let other = site.map("other", &[]).await;
    let both = [head.blocking(), other.reference()];
    let shared = site.map("shared", &both).await;

    head.delete("Foreground").await;
    for thing in [&tail, &loose] {
        (thing.comes_to("deleting", |it| it["deletionTimestamp"].is_string())).await;
    }
    shared.is_left_with(&[other.reference()]).await;
    gc.holds(&middle, HoldKind::RemainingDependents, "tail")
        .await;
    gc.holds(&head, HoldKind::RemainingDependents, "middle")
        .await;

    tail.unpin().await;
    head.goes().await;
    assert!(middle.metadata().await.is_none());
    assert_eq!(loose.exists().await["finalizers"], json!([PIN]));
}

async fn orphan(stage: Stage) {
    let (site, _gc) = (&stage.one, stage.start());
    let (head, other) = (site.pinned("head", &[]).await, site.map("other", &[]).await);
    let only = site.map("only", &[head.blocking()]).await;
    let both = [head.reference(), other.blocking()];
    let shared = site.widget("shared", &both).await;
    // The same UID means nothing in another workspace.
    let forged = stage.two.pinned("forged", &[head.blocking()]).await;

    head.delete("Orphan").await;
    (head.comes_to("released", |it| it["finalizers"] == json!([PIN]))).await;
    assert!(only.exists().await["ownerReferences"].is_null());
    head.unpin().await;
    site.barrier().await;
    only.is_left_with(&[]).await;
    shared.is_left_with(&[other.blocking()]).await;
    (forged.comes_to("deleting", |it| it["deletionTimestamp"].is_string())).await;
    let references = &forged.exists().await["ownerReferences"];
    assert_eq!(*references, json!([head.blocking()]));
}

async fn own_finalizer_picks_the_policy(stage: Stage) {
    let site = &stage.one;
    let with = |finalizer| json!({"ownerReferences": [dangling()], "finalizers": [finalizer]});
    let kind = site.make(Kind::Widget, "kind", with("orphan")).await;
    let spared = site.map("spared", &[kind.blocking()]).await;
    let strict = (site.make(Kind::Widget, "strict", with("foregroundDeletion"))).await;
    let awaited = site.pinned("awaited", &[strict.blocking()]).await;

    let gc = stage.start();
    kind.goes().await;
    spared.is_left_with(&[]).await;
    (gc.holds(&strict, HoldKind::RemainingDependents, "awaited")).await;
    awaited.unpin().await;
    strict.goes().await;
}

async fn cycles(stage: Stage) {
    let site = &stage.one;
    let ring = async |prefix: &str, size: usize| {
        let mut members = vec![site.widget(&format!("{prefix}0"), &[]).await];
        for index in 1..size {
            let owners = [members[index - 1].blocking()];
            members.push(site.map(&format!("{prefix}{index}"), &owners).await);
        }
        members[0].set_owners(&[members[size - 1].blocking()]).await;
        members
    };
    let (calm, back, fore) = (ring("c", 2).await, ring("b", 3).await, ring("f", 3).await);
    // Kubernetes' own collector leaves these two rings waiting for ever.
    let (locked, selfish) = (ring("l", 3).await, ring("s", 1).await);
    for member in locked.iter().chain(&selfish) {
        member.delete("Foreground").await;
    }

    let _gc = stage.start();
    back[0].delete("Background").await;
    fore[0].delete("Foreground").await;
    for member in [back, fore, locked, selfish].concat() {
        member.goes().await;
    }
    calm[0].is_left_with(&[calm[1].blocking()]).await;
    calm[1].is_untouched().await;
}

/// Kubernetes' own collector unblocks `middle` here, and so lets `head` go before it.
async fn a_released_dependent_is_no_sign_of_a_cycle(stage: Stage) {
    let (site, gc) = (&stage.one, stage.start());
    let head = site.map("head", &[]).await;
    let middle = site.map("middle", &[head.blocking()]).await;
    let tail = site.pinned("tail", &[middle.blocking()]).await;
    tail.delete("Foreground").await;
    (tail.comes_to("released", |it| it["finalizers"] == json!([PIN]))).await;

    head.delete("Foreground").await;
    gc.holds(&middle, HoldKind::RemainingDependents, "tail")
        .await;
    assert_eq!(
        middle.exists().await["ownerReferences"],
        json!([head.blocking()])
    );
    gc.holds(&head, HoldKind::RemainingDependents, "middle")
        .await;
    tail.unpin().await;
    head.goes().await;
}

async fn scopes(stage: Stage) {
    let site = &stage.one;
    let role = site.make(Kind::ClusterRole, "owner", json!({})).await;
    let of_role = json!({"ownerReferences": [role.reference()]});
    let wide = site.make(Kind::ClusterRole, "wide", of_role).await;
    let narrow = site.map("narrow", &[role.reference()]).await;
    let local = site.widget("local", &[]).await;
    let next_door = site.next_door().await;
    let stranger = next_door.map("stranger", &[local.reference()]).await;
    let foreigner = stage.two.map("foreigner", &[local.reference()]).await;
    let of_nobody = json!({"ownerReferences": [dangling()]});
    let invalid = site.make(Kind::ClusterRole, "invalid", of_nobody).await;

    let gc = stage.start();
    stranger.goes().await;
    foreigner.goes().await;
    (gc.holds(&invalid, HoldKind::RefusedReference, "namespaced kind")).await;
    for thing in [&wide, &narrow, &local, &invalid] {
        thing.is_untouched().await;
    }
    role.delete("Background").await;
    wide.goes().await;
    narrow.goes().await;
}

async fn freed_of_an_invalid_reference(stage: Stage) {
    let (site, gc) = (&stage.one, stage.start());
    let owner = site.map("owner", &[]).await;
    let gone = site.make(Kind::ClusterRole, "gone", json!({})).await;
    let both = json!({"ownerReferences": [owner.reference(), gone.reference()]});
    let role = site.make(Kind::ClusterRole, "role", both).await;
    gone.delete("Background").await;
    gc.holds(&role, HoldKind::RefusedReference, "namespaced kind")
        .await;
    owner.delete("Orphan").await;
    role.goes().await;
}

async fn scope_differs_between_workspaces(stage: Stage) {
    let (two, group) = (&stage.two, stage.world.group());
    two.space.uninstall(&stage.world.widgets()).await;
    let mut crd = widget_crd(group, "v2", &["v2"]);
    crd["spec"]["scope"] = "Cluster".into();
    two.space.install(crd).await;
    let body =
        json!({"apiVersion": format!("{group}/v2"), "kind": "Widget", "metadata": {"name": "w"}});
    let wide = Thing::create(&two.space, &format!("/apis/{group}/v2/widgets"), body).await;
    let narrow = stage.one.widget("w", &[]).await;
    let of_wide = two.map("d", &[wide.reference()]).await;
    let of_narrow = stage.one.map("d", &[narrow.reference()]).await;

    let _gc = stage.start();
    stage.one.barrier().await;
    of_wide.is_untouched().await;
    wide.delete("Background").await;
    of_wide.goes().await;
    of_narrow.is_untouched().await;
    narrow.delete("Background").await;
    of_narrow.goes().await;
}

/// Kubernetes' own collector never collects these.
async fn owner_at_a_retired_version(stage: Stage) {
    let site = &stage.one;
    let mut owner = site.widget("owner", &[]).await;
    let dependent = site.map("dependent", &[owner.reference()]).await;
    let _gc = stage.start();
    site.barrier().await;

    let retired = widget_crd(&site.group, "v1", &["v3"]);
    site.space.install(retired).await;
    owner.path = owner.path.replace("/v1/", "/v3/");
    let late = site.map("late", &[owner.reference()]).await;
    site.map("marker", &[dangling()]).await.goes().await;
    dependent.is_untouched().await;
    late.is_untouched().await;
    owner.delete("Background").await;
    dependent.goes().await;
    late.goes().await;
}

/// Kubernetes' own collector ignores events. A real server shows each under two names.
async fn events_are_collected(stage: Stage) {
    let (site, _gc) = (&stage.one, stage.start());
    for policy in ["Background", "Foreground", "Orphan"] {
        let name = policy.to_lowercase();
        let owner = site.widget(&name, &[]).await;
        let body = json!({
            "apiVersion": "v1", "kind": "Event", "involvedObject": {"namespace": site.namespace},
            "metadata": {"name": name, "ownerReferences": [owner.blocking()]},
        });
        let events = format!("/api/v1/namespaces/{}/events", site.namespace);
        let event = Thing::create(&site.space, &events, body).await;
        owner.delete(policy).await;
        owner.goes().await;
        match policy {
            "Orphan" => event.is_left_with(&[]).await,
            _ => event.goes().await,
        }
    }
}

async fn live_owners_cost_no_reads(stage: Stage) {
    for index in 0..20 {
        let owner = stage.two.widget(&format!("calm{index}"), &[]).await;
        let name = format!("calm{index}");
        stage.two.map(&name, &[owner.reference()]).await;
    }
    let _gc = stage.start();
    stage.two.barrier().await;
    let mut requests = stage.world.requests();
    let ours = format!("/{}/", stage.world.namespace());
    requests.retain(|request| request.path.contains(&ours) && request.path.contains("/calm"));
    assert_eq!(requests, []);
}
