//! The whole way from v1 to v2 with the program, which is killed twice while tenants keep writing.
//!
//! A real kcp gets 20 workspaces with 2,000 objects. A bare kube-apiserver gets that many objects
//! with `KCP_KUBE_TEST_LONG` set. Otherwise the size is small.

use crate::support::{
    Bare, Export, Fault, MERGE_PATCH, Space, Tap, World, elements, eventually_ok, kcp_scenarios,
    text, unique,
};
use crate::sweep::program::Ran;
use crate::versions::fixture::{Tenant, path, publish, schema};
use crate::versions::program::Program;
use futures_util::{StreamExt, future::join_all, stream};
use kcp_kube::testing::{Crd, ExportSpec};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use tokio::{sync::Notify, time::timeout};

kcp_scenarios!(an_export_retires_v1, a_plain_crd_retires_v1);

/// For a run of the program over all objects.
const LONG_DEADLINE: Duration = Duration::from_secs(600);

fn at_v1(group: &str) -> Crd {
    let crd = Crd::new(group, "widgets", "Widget").status();
    crd.schema("v1", schema(&["size", "serial"]))
}

fn at_v2(group: &str) -> Crd {
    let both = at_v1(group).versions(["v1", "v2"]).storage("v2");
    both.schema("v2", schema(&["size", "serial", "replicas"]))
}

/// How many workspaces, and how many objects in each.
fn size(world: &World) -> (usize, usize) {
    if world.real_kcp().is_some() {
        (20, 100)
    } else {
        (4, 30)
    }
}

/// Workspaces on both shards, in turn.
async fn workspaces(world: &World, prepare: impl AsyncFn(&Space)) -> Vec<Tenant> {
    let tenants = stream::iter(0..size(world).0).map(async |index| {
        let space = world.new_workspace_on(index % 2).await;
        prepare(&space).await;
        Tenant::new(&space, world.group())
    });
    tenants.buffered(4).collect().await
}

async fn on_shards(world: &World) -> Migrator {
    let admins = join_all((0..world.shard_count()).map(|shard| world.shard_config(shard)));
    Migrator::new(admins.await, &world.widgets())
}

async fn an_export_retires_v1(world: World) {
    let spec = ExportSpec::new("widgets").resource(at_v1(world.group()));
    let export = world.new_workspace().await.export(spec).await;
    let tenants = workspaces(&world, async |space| drop(space.bind(&export).await)).await;
    let upgrade = Upgrade::new(tenants, size(&world).1, Some(export.clone())).await;
    let migrator = on_shards(&world).await;
    // No one shard shows all consumers.
    let provider = Program::new(
        world.provider_config(export.workspace()).await,
        format!("{} --endpoint-slice widgets", world.widgets()),
    );
    upgrade.migrate_as_admin(&migrator, &[provider]).await;
    upgrade.drop_v1().await;
    world.delete_workspace(&upgrade.tenants[0].space).await;
    upgrade.tenants[1].space.unbind(&export).await;
}

async fn a_plain_crd_retires_v1(world: World) {
    let crd = at_v1(world.group()).to_json();
    let tenants = workspaces(&world, async |space| space.install(&crd).await).await;
    let upgrade = Upgrade::new(tenants, size(&world).1, None).await;
    let migrator = on_shards(&world).await;
    upgrade
        .migrate_as_admin(&migrator, &migrator.programs)
        .await;
    upgrade.drop_v1().await;
    world.delete_workspace(&upgrade.tenants[0].space).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_plain_crd_retires_v1_on_a_bare_apiserver() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let group = unique("g") + ".example.io";
    let objects = if std::env::var_os("KCP_KUBE_TEST_LONG").is_some() {
        2000
    } else {
        100
    };
    bare.install(at_v1(&group).to_json()).await;
    let upgrade = Upgrade::new(vec![Tenant::new(&bare, &group)], objects, None).await;
    let in_etcd = async |version| {
        let api_version = format!("{group}/{version}");
        let stored = bare.stored(&group, "widgets").await;
        stored
            .iter()
            .filter(|it| it["apiVersion"] == api_version)
            .count()
    };
    assert_eq!(in_etcd("v1").await, objects);

    let migrator = Migrator::new(vec![bare.config()], &format!("widgets.{group} --single"));
    let (last_run, rows) = upgrade.migrate(&migrator, &migrator.programs).await;
    // Without a shard's word, each run writes to all objects anew.
    println!("{last_run} writes in the last run, for {rows} objects");
    assert!(last_run * 10 <= rows * 22);
    assert_eq!(
        (in_etcd("v1").await, in_etcd("v2").await),
        (0, upgrade.expected.lock().len())
    );
    upgrade.drop_v1().await;
    bare.uninstall(&format!("widgets.{group}")).await;
}

/// The program on each shard, behind taps that count its writes to widgets.
struct Migrator {
    programs: Vec<Program>,
    writes: Arc<Writes>,
    _taps: Vec<Tap>,
}

#[derive(Default)]
struct Writes {
    sent: AtomicUsize,
    /// Those past this number hang, so that a kill always comes in the middle.
    limit: AtomicUsize,
    is_over_limit: Mutex<Arc<Notify>>,
}

impl Migrator {
    fn new(admins: Vec<kube::Config>, arguments: &str) -> Self {
        let (writes, taps) = (
            Arc::<Writes>::default(),
            Vec::from_iter(admins.into_iter().map(Tap::new)),
        );
        for tap in &taps {
            let writes = writes.clone();
            tap.inject(move |request| {
                if request.method == "GET" || !request.path.contains("/default/widgets/") {
                    return None;
                }
                if writes.sent.load(SeqCst) < writes.limit.load(SeqCst) {
                    writes.sent.fetch_add(1, SeqCst);
                    return None;
                }
                writes.is_over_limit.lock().notify_one();
                Some(Fault::hang())
            });
        }
        let programs = taps.iter().map(|tap| Program::new(tap.config(), arguments));
        Self {
            programs: programs.collect(),
            writes,
            _taps: taps,
        }
    }

    async fn kill_after(&self, writes: usize) {
        let is_over_limit = Arc::new(Notify::new());
        *self.writes.is_over_limit.lock() = is_over_limit.clone();
        self.writes
            .limit
            .store(self.writes.sent.load(SeqCst) + writes, SeqCst);
        let start = |program: &Program| {
            let mut command = program.command("migrate", "--trim");
            command
                .stdout(Stdio::null())
                .stderr(Stdio::inherit())
                .spawn()
                .unwrap()
        };
        let children = Vec::from_iter(self.programs.iter().map(start));
        timeout(LONG_DEADLINE, is_over_limit.notified())
            .await
            .expect("enough writes");
        for mut child in children {
            child.kill().await.unwrap();
        }
    }

    /// Returns the number of its writes, and that of its rows.
    async fn finish(&self) -> (usize, usize) {
        self.writes.limit.store(usize::MAX, SeqCst);
        let before = self.writes.sent.load(SeqCst);
        let rows = join_all(self.programs.iter().map(async |program| {
            let output = program.command("migrate", "--trim -o json").output();
            let output = timeout(LONG_DEADLINE, output)
                .await
                .expect("its end")
                .unwrap();
            let [stdout, stderr] =
                [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
            let ran = Ran {
                code: output.status.code(),
                stdout,
                stderr,
            };
            let failed = ran.rows().into_iter().find(|row| row["result"] == "failed");
            assert_eq!((ran.code, failed), (Some(0), None), "{}", ran.stderr);
            ran.rows().len()
        }));
        let rows = rows.await.into_iter().sum();
        (self.writes.sent.load(SeqCst) - before, rows)
    }
}

struct Upgrade {
    tenants: Vec<Tenant>,
    each: usize,
    export: Option<Export>,
    /// The spec and the status of each widget, by its tenant's index and its name.
    expected: Mutex<BTreeMap<(usize, String), Value>>,
}

impl Upgrade {
    /// Fills each workspace at v1. One widget in ten has a status, `w1` has a persisted annotation,
    /// and `w2` is terminating.
    async fn new(tenants: Vec<Tenant>, each: usize, export: Option<Export>) -> Self {
        let upgrade = Self {
            tenants,
            each,
            export,
            expected: Mutex::default(),
        };
        let fill = async |number: usize| {
            let (index, name) = (number / each, format!("w{}", number % each));
            let tenant = &upgrade.tenants[index];
            let mut widget = tenant
                .apply("v1", &name, json!({"size": number}))
                .await
                .ok();
            if number.is_multiple_of(10) {
                let status = json!({"status": {"size": number}});
                widget = tenant.merge("v1", &format!("{name}/status"), status).await;
            }
            if name == "w1" {
                tenant.forge(&name, "v2").await;
            } else if name == "w2" {
                tenant
                    .merge(
                        "v1",
                        &name,
                        json!({"metadata": {"finalizers": ["example.io/hold"]}}),
                    )
                    .await;
                tenant.space.delete(&tenant.at("v1", &name)).await;
            }
            upgrade
                .expected
                .lock()
                .insert((index, name), content(&widget));
        };
        stream::iter(0..upgrade.objects())
            .for_each_concurrent(8, fill)
            .await;
        upgrade
    }

    fn objects(&self) -> usize {
        self.tenants.len() * self.each
    }

    /// Does not wait for an export's bindings.
    async fn define(&self, crd: &Crd) {
        match &self.export {
            Some(export) => publish(export, crd.clone(), &[]).await,
            None => drop(join_all(self.tenants.iter().map(|it| it.install(crd.clone()))).await),
        }
    }

    async fn await_bindings(&self) {
        for (export, tenant) in self
            .export
            .iter()
            .flat_map(|it| self.tenants.iter().map(move |tenant| (it, tenant)))
        {
            tenant.space.bind(export).await;
        }
    }

    /// Tenants change, create and delete widgets until `stop`, at v2 as soon as they have it.
    async fn keep_writing(&self, stop: &AtomicBool) -> usize {
        let (mut random, mut serial) = (fastrand::Rng::with_seed(14), 0_usize);
        let mut pace = tokio::time::interval(Duration::from_millis(50));
        pace.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !stop.load(SeqCst) {
            pace.tick().await;
            serial += 1;
            let index = random.usize(..self.tenants.len());
            // Most widgets are left to the migration.
            let name = match random.usize(..4) {
                0 => format!("new{}", random.usize(..3)),
                _ => format!("w{}", random.usize(..self.each / 5) * 5 + 3),
            };
            let (tenant, key) = (&self.tenants[index], (index, name.clone()));
            let known = self.expected.lock().remove(&key);
            let (method, body) = match &known {
                None => ("APPLY", json!({"serial": serial})),
                Some(_) if name.starts_with("new") => ("DELETE", json!({})),
                Some(_) => ("PATCH", json!({"spec": {"serial": serial}})),
            };
            let send = async |version| match method {
                "APPLY" => tenant.apply(version, &name, body.clone()).await,
                "DELETE" => {
                    tenant
                        .space
                        .raw(method, &tenant.at(version, &name), "", "")
                        .await
                }
                _ => {
                    tenant
                        .space
                        .raw(method, &tenant.at(version, &name), MERGE_PATCH, &body)
                        .await
                }
            };
            eventually_ok(async || {
                let mut reply = send("v2").await;
                if reply.status == 404 {
                    reply = send("v1").await;
                }
                // A server that takes up a new definition turns requests away for a moment.
                if matches!(reply.status, 404 | 429 | 503) {
                    return Err(reply.body);
                }
                Ok(reply.ok())
            })
            .await;
            if method != "DELETE" {
                let mut widget = known.unwrap_or(json!([{}, null]));
                widget[0]["serial"] = serial.into();
                self.expected.lock().insert(key, widget);
            }
        }
        serial
    }

    /// Checks, switches and migrates, and asks `judges` whether v1 may go. Returns the number of
    /// the last run's writes, and that of its rows.
    async fn migrate(&self, migrator: &Migrator, judges: &[Program]) -> (usize, usize) {
        let (stop, crd) = (AtomicBool::new(false), at_v2(&self.tenants[0].group));
        let work = async {
            for judge in judges {
                judge
                    .check_manifest(&crd.to_json())
                    .await
                    .says(0, &["is safe"]);
            }
            self.define(&crd).await;
            for _ in 0..2 {
                migrator.kill_after(self.objects() / 4).await;
            }
            self.await_bindings().await;
            for judge in judges {
                judge
                    .versions("--retire v1")
                    .await
                    .says(1, &["v1 has to stay"]);
            }
            let began = Instant::now();
            let last_run = migrator.finish().await;
            println!(
                "the last run took {:.0?} for {} writes",
                began.elapsed(),
                last_run.0
            );
            for judge in judges {
                judge
                    .versions("--retire v1")
                    .await
                    .says(0, &["v1 may be unserved and dropped"]);
            }
            stop.store(true, SeqCst);
            last_run
        };
        let (last_run, tenants) = tokio::join!(work, self.keep_writing(&stop));
        println!("tenants wrote {tenants} times meanwhile");
        last_run
    }

    async fn migrate_as_admin(&self, migrator: &Migrator, judges: &[Program]) {
        self.migrate(migrator, judges).await;
        let (writes, objects) = (migrator.writes.sent.load(SeqCst), self.objects());
        println!("{writes} writes in three runs, for {objects} objects");
        assert!(writes * 10 <= objects * 11);
        for tenant in &self.tenants {
            let stored = tenant.stored().await;
            assert!(
                stored.len() >= self.each && stored.iter().all(|it| it == "v2"),
                "{stored:?}"
            );
        }
    }

    /// Afterwards no field is lost, and tenants can apply.
    async fn drop_v1(&self) {
        let group = &self.tenants[0].group;
        for crd in [at_v2(group).retired("v1"), at_v2(group).versions(["v2"])] {
            self.define(&crd).await;
            self.await_bindings().await;
        }
        let mut found = BTreeMap::new();
        for (index, tenant) in self.tenants.iter().enumerate() {
            assert_eq!(tenant.space.get(&path(group, "v1")).await, None);
            let list = tenant.space.get(&path(group, "v2")).await.unwrap();
            for widget in elements(&list["items"]) {
                found.insert(
                    (index, text(&widget["metadata"]["name"]).to_owned()),
                    content(widget),
                );
            }
            // The tenant still owns the size, so leaving it out removes it.
            let applied = tenant.apply("v2", "w0", json!({"replicas": 1})).await.ok();
            assert_eq!(applied["spec"], json!({"replicas": 1}));
            tenant
                .merge("v2", "w2", json!({"metadata": {"finalizers": null}}))
                .await;
        }
        let expected = self.expected.lock();
        let differs = expected.iter().find(|(key, it)| found.get(key) != Some(it));
        assert_eq!((differs, found.len()), (None, expected.len()));
    }
}

fn content(widget: &Value) -> Value {
    json!([widget["spec"], widget["status"]])
}
