//! What a syncer says that it would do.

use crate::support::*;
use crate::sync::{provider::*, rig::start};
use kcp_kube::{
    Client,
    sync::{DeletionBrake, Related, Syncer},
};
use serde_json::{Value, json};

kcp_scenarios!(a_plan_names_each_write_and_makes_none);

async fn a_plan_names_each_write_and_makes_none(world: World) {
    let provider = Provider::tapped(world).await;
    let (tenant, root) = (&provider.tenants[0], provider.target.root());
    let tap = Tap::new(root.config());
    let syncer = || {
        let target = Client::from_config(tap.config()).unwrap();
        let resource = widgets()
            .related(Related::down("secrets", "/spec/secret"))
            .related(Related::up("secrets", "/status/secret"));
        Syncer::new("id", &consumers(&provider.config, "widgets"), &target).resource(resource)
    };
    // Each line without its reason.
    let plan = async |syncer: Syncer| {
        provider.world.clear_requests();
        tap.clear_requests();
        let plan = syncer.plan().await.unwrap();
        let mut requests = [provider.world.requests(), tap.requests()].concat();
        requests.retain(|request| request.method != "GET");
        assert_eq!(requests, []);
        let text = plan.to_string();
        let lines = text
            .lines()
            .map(|line| line.split(": ").next().unwrap().to_owned());
        Vec::from_iter(lines)
    };
    let down = |verb: &str, resource: &str, index, name: &str| {
        format!(
            "{verb:7} {resource} {} on the target",
            provider.key(index, name)
        )
    };
    let up = |verb: &str, resource: &str, index: usize, name: &str| {
        format!(
            "{verb:7} {resource} {}|default/{name}",
            provider.tenants[index].cluster()
        )
    };
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };

    tenant.add(secret("default", "down")).await;
    let mut expected = vec![down("create", "secrets", 0, "down")];
    for index in 0..2 {
        expected.push(down("create", "namespaces", index, "").replace('/', ""));
        expected.extend([
            down("create", WIDGETS, index, "a"),
            up("update", WIDGETS, index, "a"),
        ]);
    }
    assert_eq!(plan(syncer()).await, sorted(expected));

    let running = start(provider.syncer());
    for name in ["deleted", "vanished"] {
        tenant.add(widget(name)).await;
    }
    eventually("nothing to do", async || {
        let is_done = provider.downstream(WIDGETS, 0, "vanished").is_some()
            && syncer().plan().await.unwrap().to_string() == "nothing to do\n";
        is_done.then_some(())
    })
    .await;
    drop(running);

    tenant
        .patch(WIDGETS, "a", json!({"spec": {"secret": null}}))
        .await;
    tenant.remove(WIDGETS, "deleted").await;
    tenant.patch(WIDGETS, "vanished", no_finalizers()).await;
    tenant.remove(WIDGETS, "vanished").await;
    let key = provider.key(1, "a");
    root.create(secret(key.split('/').next().unwrap(), "up"))
        .unwrap();
    let status = json!({"status": {"secret": "up"}});
    root.patch_status(WIDGETS, &key, status).unwrap();
    let expected = sorted(vec![
        down("update", WIDGETS, 0, "a"),
        down("delete", WIDGETS, 0, "deleted"),
        up("update", WIDGETS, 0, "deleted"),
        down("delete", WIDGETS, 0, "vanished"),
        down("delete", "secrets", 0, "down"),
        up("update", WIDGETS, 1, "a"),
        up("create", "secrets", 1, "up"),
    ]);
    assert_eq!(plan(syncer()).await, expected);
    let braked = plan(syncer().brake(DeletionBrake::default().minimum(0))).await;
    assert!(
        braked.contains(&up("skip", WIDGETS, 0, "vanished")),
        "{braked:?}"
    );
    assert!(!braked.contains(&down("delete", WIDGETS, 0, "vanished")));

    // A run then does what the plan said.
    let _running = start(provider.syncer());
    provider.until("secrets", 0, "down", Value::is_null).await;
    provider.copies(2).await;
    let other = &provider.tenants[1];
    eventually("the Secret", async || other.object("secrets", "up").await).await;

    tap.inject(|_| Some(Fault::status(403)));
    let blind = syncer().plan().await.unwrap();
    assert!(
        blind.unseen().iter().any(|it| it.contains("on the target")),
        "{blind}"
    );
}
