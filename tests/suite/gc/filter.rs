//! The filter by resource and group.

use crate::gc::fixture::{Running, Stage, dangling, on_all};
use kcp_kube::{ErrorKind, gc::HoldKind::RemainingDependents};

on_all!(other_resources_are_read_but_never_written);

async fn other_resources_are_read_but_never_written(stage: Stage) {
    let site = &stage.one;
    let garbage = site.widget("garbage", &[dangling()]).await;
    let (kind, strict) = (site.map("kind", &[]).await, site.map("strict", &[]).await);
    let spared = site.widget("spared", &[kind.reference()]).await;
    let awaited = site.widget("awaited", &[strict.blocking()]).await;
    let (living, waiting) = (
        site.widget("living", &[]).await,
        site.widget("waiting", &[]).await,
    );
    let of_living = site.map("of-living", &[living.reference()]).await;
    let of_waiting = site.map("of-waiting", &[waiting.blocking()]).await;
    kind.delete("Orphan").await;
    strict.delete("Foreground").await;
    waiting.delete("Foreground").await;

    let group = format!("*.{}", site.group);
    let by_group = || stage.collector().exclude(&group);
    for collector in [by_group(), stage.collector().include("configmaps")] {
        let plan = collector.plan().await.unwrap();
        // A shared server also has what other tests left behind, in other groups.
        let mut groups = plan.entries().iter().map(|it| it.key().resource().group());
        assert!(groups.all(|it| it != site.group), "{plan}");
        assert!(
            plan.entries().iter().any(|it| of_waiting.has_key(it.key())),
            "{plan}"
        );
    }
    let gc = Running::new(by_group());
    of_waiting.goes().await;
    for owner in [&kind, &strict] {
        gc.holds(owner, RemainingDependents, "filter").await;
    }
    for thing in [&garbage, &spared, &awaited, &of_living] {
        thing.is_untouched().await;
    }
    waiting.exists().await;

    awaited.delete("Background").await;
    strict.goes().await;
    living.delete("Background").await;
    of_living.goes().await;
    let mut writes = stage.world.requests();
    writes.retain(|it| it.method != "GET" && it.path.contains(&site.group));
    assert_eq!(writes, []);

    let error = stage.collector().include("a/b").run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}
