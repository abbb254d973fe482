//! What happens between an event and its arrival, and between a decision and its write.

use crate::gc::fixture::{Stage, dangling, on_all};
use crate::support::{Fault, eventually};
use kcp_kube::gc::HoldKind;
use serde_json::json;

on_all!(
    dependents_whose_events_never_come,
    object_changes_before_its_delete,
    owners_share_a_scan,
);

async fn dependents_whose_events_never_come(stage: Stage) {
    let (site, tap) = (&stage.one, stage.world.tap());
    let (kind, strict) = (site.map("kind", &[]).await, site.map("strict", &[]).await);
    // The collector hears of both deletions, but cannot act on them yet.
    let discovery = format!("/clusters/{}/apis", site.space.cluster());
    tap.inject(move |request| (request.path == discovery).then_some(Fault::status(403)));
    let gc = stage.start();
    kind.delete("Orphan").await;
    strict.delete("Foreground").await;
    site.barrier().await;
    for owner in [&kind, &strict] {
        gc.holds(owner, HoldKind::UnseenDependents, "403").await;
    }

    tap.silence_watches();
    let spared = site.widget("spared", &[kind.reference()]).await;
    let middle = site.widget("middle", &[strict.blocking()]).await;
    let tail = site.pinned("tail", &[middle.blocking()]).await;
    tap.heal();
    kind.goes().await;
    assert!(spared.exists().await["ownerReferences"].is_null());
    gc.holds(&middle, HoldKind::RemainingDependents, "tail")
        .await;
    strict.exists().await;
    tail.unpin().await;
    strict.goes().await;
}

/// The cache goes on showing three objects as garbage, of which none is any more.
async fn object_changes_before_its_delete(stage: Stage) {
    let (site, tap) = (&stage.two, stage.world.tap());
    let ours = format!("/namespaces/{}/widgets/d-", site.namespace);
    tap.inject(move |request| request.path.contains(&ours).then_some(Fault::status(403)));
    let owner = site.map("owner", &[]).await;
    let adopted = site.widget("d-adopted", &[dangling()]).await;
    let freed = site.widget("d-freed", &[dangling()]).await;
    let replaced = site.widget("d-replaced", &[dangling()]).await;
    // And this one as having an owner left, which it has not.
    let both = [dangling(), owner.reference()];
    let abandoned = site.widget("d-abandoned", &both).await;
    let gc = stage.start();
    site.barrier().await;
    let things = [&adopted, &freed, &replaced, &abandoned];
    for thing in things {
        gc.holds(thing, HoldKind::FailedWrite, "403").await;
    }

    tap.silence_watches();
    adopted.set_owners(&both).await;
    freed.edit(json!({"ownerReferences": null})).await;
    replaced.delete("Background").await;
    let namesake = site.widget("d-replaced", &[]).await;
    abandoned.set_owners(&[dangling()]).await;
    tap.heal();
    eventually("each to be judged again", async || {
        let is_held = |key: &_| things.iter().any(|thing| thing.has_key(key));
        (!gc.holds.list().iter().any(|hold| is_held(hold.key()))).then_some(())
    })
    .await;
    adopted.is_left_with(&[owner.reference()]).await;
    freed.is_left_with(&[]).await;
    namesake.is_untouched().await;
    abandoned.goes().await;
}

async fn owners_share_a_scan(stage: Stage) {
    let (site, mut owners) = (&stage.two, Vec::new());
    for index in 0..40 {
        let owner = site.map(&format!("owner{index}"), &[]).await;
        owner.delete(["Orphan", "Foreground"][index % 2]).await;
        owners.push(owner);
    }
    let _gc = stage.start();
    for owner in owners {
        owner.goes().await;
    }
    let list = format!("/clusters/{}/api/v1/configmaps", site.space.cluster());
    let requests = stage.world.requests();
    let scans = requests.iter().filter(|it| it.path == list).count();
    assert!((1..20).contains(&scans), "{scans}");
}
