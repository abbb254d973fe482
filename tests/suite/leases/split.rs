use crate::leases::process::{LEASE_SECONDS, Referee, connect, leases, soon, timing};
use crate::support::{Fault, Tap, World, elements, eventually, scenarios, text};
use kcp_kube::{
    Client, ErrorKind,
    lease::{Replica, Split},
};
use serde_json::{Value, json};

scenarios!(
    replicas_share_and_take_over,
    another_slot_count_is_an_error,
    the_stored_format_is_stable,
);

fn replica(world: &World, slots: usize) -> (Tap, Replica) {
    let (tap, workspace) = connect(world);
    let split = Split::new(&workspace, world.namespace(), "sweep").identity("same");
    (tap, split.slots(slots).timing(timing()).start().unwrap())
}

async fn shares(replicas: &[&Replica], each: usize) {
    let is_even = || replicas.iter().all(|one| one.slots().len() == each);
    eventually("even shares", async || is_even().then_some(())).await;
}

async fn stored(world: &World) -> Vec<Value> {
    let list = world.workspace(0).get(&leases(world)).await.unwrap();
    elements(&list["items"]).to_vec()
}

async fn replicas_share_and_take_over(world: World) {
    let mut process = tokio::runtime::Builder::new_multi_thread();
    let process = process.worker_threads(1).enable_all().build().unwrap();
    let (_tap, killed) = {
        let _inside = process.enter();
        replica(&world, 6)
    };
    let ((tap, cut_off), (_tap2, last)) = (replica(&world, 6), replica(&world, 6));
    let referee = Referee::default();
    let _work = [&killed, &cut_off, &last].map(|each| referee.work(each.ownership()));
    shares(&[&killed, &cut_off, &last], 2).await;

    process.shutdown_background();
    shares(&[&cut_off, &last], 3).await;
    assert!(killed.slots().is_empty());
    let has = async |count| (stored(&world).await.len() == count).then_some(());
    eventually("the dead member's Lease to go", async || has(8).await).await;

    tap.inject(|_| Some(Fault::hang()));
    shares(&[&last], 6).await;
    tap.heal();
    shares(&[&cut_off, &last], 3).await;

    soon(last.leave()).await.unwrap();
    shares(&[&cut_off], 6).await;
    let is_alone = || cut_off.members() == [cut_off.ownership().holder()];
    eventually("one member", async || is_alone().then_some(())).await;
    assert!(has(7).await.is_some());
    referee.assert_no_overlap();
}

async fn another_slot_count_is_an_error(world: World) {
    let ((_tap, two), (_tap2, three)) = (replica(&world, 2), replica(&world, 3));
    let (winner, loser) = eventually("one to win", async || {
        let mut pairs = [(&two, &three), (&three, &two)].into_iter();
        pairs.find(|(one, _)| !one.slots().is_empty())
    })
    .await;
    let error = soon(loser.ownership().synced()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let message = error.to_string();
    assert!(message.contains("2 slots") && message.contains("3 slots"));
    assert!(loser.slots().is_empty());
    assert_eq!(winner.members(), [winner.ownership().holder()]);
}

async fn the_stored_format_is_stable(world: World) {
    let (_tap, replica) = replica(&world, 2);
    shares(&[&replica], 2).await;
    let holder = replica.ownership().holder().to_owned();
    let token = holder.strip_prefix("same_").unwrap();
    assert_eq!(token.len(), 16);
    let leases = stored(&world).await;
    let names = Vec::from_iter(leases.iter().map(|lease| text(&lease["metadata"]["name"])));
    let member = format!("sweep-member-{token}");
    assert_eq!(names, [&member, "sweep-slot-0", "sweep-slot-1"]);
    for lease in &leases {
        let (metadata, spec) = (&lease["metadata"], &lease["spec"]);
        assert_eq!(metadata["labels"], json!({"kcp-kube.io/group": "sweep"}));
        assert_eq!(metadata["annotations"]["kcp-kube.io/slots"], "2");
        assert_eq!(spec["holderIdentity"], holder);
        assert_eq!(spec["leaseDurationSeconds"], LEASE_SECONDS);
        assert!(spec["acquireTime"].is_string() && spec["renewTime"].is_string());
    }
}

#[tokio::test]
async fn the_hash_is_stable() {
    let world = World::embedded().await;
    for (slots, expected) in [(16, [10, 1, 12, 13]), (251, [154, 37, 230, 88])] {
        let (_tap, replica) = replica(&world, slots);
        let names = ["root", "2x7kq9m1c4hw8b3z", "root:org:team", "(local)"];
        let slots = names.map(|name| replica.slot_of(&name.parse().unwrap()));
        assert_eq!(slots, expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_replica_stores_only_its_share() {
    let world = World::embedded().await;
    for n in 0..12 {
        let kcp = world.kcp().unwrap();
        kcp.create_workspace(&format!("w{n}")).unwrap();
    }
    let client = Client::from_config(world.config()).unwrap();
    let informer = |client: &Client| client.informer("namespaces").start().unwrap();
    let all = informer(&client);
    soon(all.synced()).await.unwrap();
    let (_tap, first) = replica(&world, 4);
    let ownership = first.ownership();
    let share = informer(&client.with_cluster_filter(ownership.cluster_filter()));
    let is_exact = async || {
        let is_right = |object: &kcp_kube::Object| {
            share.store().get(&object.key()).is_some() == ownership.owns(object.cluster())
        };
        all.store().list().iter().all(is_right).then_some(())
    };
    shares(&[&first], 4).await;
    eventually("everything", is_exact).await;
    let (_tap, second) = replica(&world, 4);
    shares(&[&first, &second], 2).await;
    eventually("a share", is_exact).await;
    drop(second);
    shares(&[&first], 4).await;
    eventually("everything again", is_exact).await;
}
