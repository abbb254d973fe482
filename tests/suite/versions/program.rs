//! The subcommands `versions` and `migrate`, as an operator or a script runs them.

use crate::support::{Bare, Fault, Space, World, example, kcp_scenarios, text, unique};
use crate::sweep::program::{Ran, command};
use crate::versions::fixture::{Embedded, GROUP, Tenant, WIDGETS, export, publish, v2};
use kcp_kube::testing::{ExportSpec, Verb};
use serde_json::{Value, json};
use std::path::Path;

kcp_scenarios!(
    an_admin_and_a_provider_take_an_export_to_v2,
    a_resource_that_is_several_apis_needs_an_identity_or_all
);

/// The program, as one user, on one resource.
pub(crate) struct Program {
    user: Space,
    arguments: String,
}

impl Program {
    /// `arguments` are the resource and the connection flags.
    pub(crate) fn new(user: kube::Config, arguments: impl Into<String>) -> Self {
        Self {
            user: Space::new(user),
            arguments: arguments.into(),
        }
    }

    pub(crate) fn command(&self, verb: &str, flags: &str) -> tokio::process::Command {
        command(
            &self.user.kubeconfig(),
            &format!("{verb} {} {flags}", self.arguments),
        )
    }

    pub(crate) async fn versions(&self, flags: &str) -> Ran {
        Ran::of(self.command("versions", flags).spawn().unwrap()).await
    }

    pub(crate) async fn check(&self, file: &Path) -> Ran {
        Ran::of(
            self.command("versions", "--check")
                .arg(file)
                .spawn()
                .unwrap(),
        )
        .await
    }

    pub(crate) async fn check_manifest(&self, manifest: &Value) -> Ran {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, manifest.to_string()).unwrap();
        self.check(file.path()).await
    }

    async fn migrate(&self, flags: &str) -> Ran {
        Ran::of(self.command("migrate", flags).spawn().unwrap()).await
    }

    /// The `cluster`, `storage`, `stored` and `unknown` of each line.
    pub(crate) async fn census(&self, flags: &str) -> Value {
        let ran = self.versions(&format!("-o json {flags}")).await;
        ran.says(0, &[]);
        let line = |line| {
            let line: Value = serde_json::from_str(line).expect(line);
            json!([
                line["cluster"],
                line["storage"],
                line["stored"],
                line["unknown"]
            ])
        };
        ran.stdout.lines().map(line).collect()
    }
}

async fn an_admin_and_a_provider_take_an_export_to_v2(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let tenant = Tenant::bound(&world, &export, 0).await;
    let (cluster, admin) = (
        tenant.space.cluster(),
        Program::new(world.config(), world.widgets()),
    );
    let provider = Program::new(
        world.provider_config(export.workspace()).await,
        format!("{} --endpoint-slice widgets", world.widgets()),
    );
    let schema = |fields| {
        ExportSpec::new("widgets")
            .resource(v2(group, fields))
            .to_json()
            .remove(0)
    };
    for program in [&admin, &provider] {
        program
            .versions("")
            .await
            .says(0, &["2 objects in 1 workspace", "Next: nothing is left"]);
        let renamed = program.check_manifest(&schema(&["replicas"])).await;
        renamed.says(
            1,
            &[
                "spec.size of v1 would be pruned",
                "set in 2 objects",
                "is not safe",
            ],
        );
        program
            .check_manifest(&schema(&["size"]))
            .await
            .says(0, &["the definition is safe"]);
    }

    publish(&export, v2(group, &["size"]), &[&tenant]).await;
    tenant.apply("v2", "b", json!({"size": 4})).await.ok();
    assert_eq!(
        admin.census("").await,
        json!([[cluster, "v2", {"v1": 1, "v2": 1}, 0]])
    );
    assert_eq!(provider.census("").await, json!([[cluster, "v2", {}, 2]]));
    admin.versions("").await.says(
        0,
        &["v1=1 v2=1", "v1         ███", "Next: run `migrate --trim`"],
    );
    admin.versions("--retire v1").await.says(
        1,
        &[cluster, "stored version of 1 object;", "v1 has to stay"],
    );
    admin
        .migrate("-o json --dry-run --trim")
        .await
        .shows(0, &["a v2 migrated", "b v2 current"]);
    assert_eq!(tenant.stored().await, ["v1", "v2"]);

    provider
        .migrate("")
        .await
        .says(0, &["RESULT", "migrated", "0 failed"]);
    provider
        .migrate("-o json")
        .await
        .shows(0, &["a v2 current", "b v2 current"]);
    provider.migrate("--trim").await.says(1, &["keep serving"]);
    provider
        .versions("")
        .await
        .says(0, &["unknown    ███", "keep serving v1"]);
    provider
        .versions("--retire v1")
        .await
        .says(1, &["keep serving v1"]);

    admin
        .migrate("-o json --trim")
        .await
        .shows(0, &["a v2 current", "b v2 current"]);
    admin
        .versions("")
        .await
        .says(0, &["Next: run `versions --retire v1`"]);
    provider
        .versions("--retire v1")
        .await
        .says(0, &["v1 may be unserved and dropped, going by the records"]);
    provider
        .versions("--retire v2")
        .await
        .says(1, &["v2 is the storage version"]);
    provider
        .versions("--retire v9")
        .await
        .says(0, &["no workspace serves v9"]);
}

async fn a_resource_that_is_several_apis_needs_an_identity_or_all(world: World) {
    let (group, export) = (world.group(), export(&world).await);
    let bound = Tenant::bound(&world, &export, 0).await;
    let own = Tenant::with_crd(&world.new_workspace().await, group).await;
    publish(&export, v2(group, &["size"]), &[&bound]).await;
    own.install(v2(group, &["replicas"])).await;
    let admin = Program::new(world.config(), world.widgets());
    let identity = format!("--identity {}", export.identity());
    admin.versions("").await.says(
        0,
        &[
            "4 objects in 2 workspaces",
            export.identity(),
            "a plain CRD",
        ],
    );
    assert_eq!(
        admin.census(&identity).await,
        json!([[bound.space.cluster(), "v2", {"v1": 2}, 0]])
    );
    admin
        .migrate("")
        .await
        .says(1, &[export.identity(), "--identity HASH or --all"]);
    admin
        .migrate("--identity 0123")
        .await
        .says(1, &["no APIBinding or CRD defines"]);
    assert!(world.requests().iter().all(|it| it.method == "GET"));

    admin
        .migrate(&format!("-o json {identity}"))
        .await
        .shows(0, &["a v2 migrated", "b v2 migrated"]);
    let refused = admin.migrate("-o json --all").await;
    refused.shows(
        1,
        &["a v2 current", "a v2 failed", "b v2 current", "b v2 failed"],
    );
    let failed = refused
        .rows()
        .into_iter()
        .find(|row| row["result"] == "failed")
        .unwrap();
    assert_eq!(failed["cluster"], own.space.cluster());
    assert!(
        text(&failed["error"]).contains("would prune spec.size"),
        "{failed}"
    );
    admin
        .migrate("--all --allow-loss")
        .await
        .says(0, &["2 migrated, 2 current, 0 failed"]);
    assert_eq!(own.stored().await, ["v2", "v2"]);
}

#[tokio::test]
async fn wrong_usage_exits_with_2_before_anything_is_sent() {
    let rig = Embedded::start().await;
    let program = Program::new(rig.kcp.config(), WIDGETS);
    program
        .migrate("--identity abc --all")
        .await
        .says(2, &["--all"]);
    program
        .migrate("--identity a/b")
        .await
        .says(2, &["identity hash"]);
    program
        .versions("--retire example.io/v1")
        .await
        .says(2, &["API version"]);
    program
        .versions("--single --endpoint-slice widgets")
        .await
        .says(2, &["--single"]);
    Program::new(rig.kcp.config(), "*")
        .migrate("")
        .await
        .says(2, &["RESOURCE"]);
    assert!(rig.kcp.requests().is_empty());
}

#[tokio::test]
async fn what_cannot_be_seen_is_named_and_exits_with_1() {
    let rig = Embedded::start().await;
    let admin = |arguments: &str| Program::new(rig.kcp.config(), arguments);
    admin("configmaps")
        .versions("")
        .await
        .says(1, &["no APIBinding or CRD defines configmaps"]);
    admin("gadgets.example.io")
        .migrate("")
        .await
        .says(1, &["no APIBinding or CRD defines"]);
    let plain_user = Program::new(rig.kcp.workspace_admin_config(), WIDGETS);
    plain_user.versions("").await.says(1, &["--single"]);
    let provider = |slice| {
        let config = rig.export.workspace().provider_config();
        Program::new(config, format!("{WIDGETS} --endpoint-slice {slice}"))
    };
    provider("wigdets").migrate("").await.says(1, &["wigdets"]);

    let second = rig.kcp.add_shard("second").await.unwrap();
    rig.settle_in(&second.create_workspace("far").unwrap());
    admin(WIDGETS)
        .versions("")
        .await
        .says(0, &["only 1 of 2 shards"]);
    let fault = rig.kcp.inject(Fault::status(401).on_shard("second"));
    provider("widgets")
        .versions("")
        .await
        .says(1, &["workspaces may be missing", "At least 2 objects"]);
    provider("widgets").migrate("").await.says(1, &["0 failed"]);
    fault.clear();

    rig.kcp.inject(
        Fault::status(403)
            .on_verb(Verb::List)
            .on_resource(WIDGETS)
            .on_shard("root"),
    );
    provider("widgets")
        .versions("-o json")
        .await
        .says(1, &[r#""unknown":null"#, r#""unknown":2"#]);
}

#[tokio::test]
async fn migrate_says_what_it_waits_for() {
    let rig = Embedded::start().await;
    rig.publish(v2(GROUP, &["size"]));
    let refusal = Fault::status(403).message("the webhook is not up");
    rig.kcp.inject(refusal.on_verb(Verb::Patch).times(2));
    let ran = Program::new(rig.kcp.config(), WIDGETS)
        .migrate("-o json")
        .await;
    ran.shows(0, &["a v2 migrated", "b v2 migrated"]);
    ran.says(0, &["waiting: ", "the webhook is not up"]);
}

#[tokio::test]
async fn a_plain_cluster_needs_single() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let group = unique("g") + ".example.io";
    Tenant::with_crd(&bare, &group).await;
    let program = Program::new(bare.config(), format!("widgets.{group}"));
    program.versions("").await.says(1, &["--single"]);
    program
        .versions("--single")
        .await
        .says(0, &["2 objects in 1 workspace", "unknown"]);
}

#[test]
fn the_example_retires_v1() {
    let output = std::process::Command::new(example("upgrade"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{output:?}");
    assert!(
        text.contains("spec.size of v1 would be pruned") && text.contains("v1 is dropped"),
        "{text}"
    );
}
