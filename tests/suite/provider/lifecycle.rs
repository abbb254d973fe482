//! Initializers and terminators, and the `initializer` example.

use super::workspaces::{TYPES, WORKSPACES};
use crate::support::{DEADLINE, Log, eventually, example, on_both_servers};
use kcp_kube::{
    Client, ErrorKind, Informer, Object, Source, Workspace,
    apis::{self, WorkspaceType, WorkspaceTypeReference},
    controller::{Action, Failure},
    provider::{create_workspace, initialize, locate, terminate},
    testing::{Kcp, TestKcp},
};
use serde_json::json;
use std::time::Duration;
use tokio::process::Command;

on_both_servers!(
    the_example_welcomes_each_new_workspace,
    each_initializer_releases_for_itself_and_only_when_done,
    a_terminator_works_inside_before_the_content_goes
);

fn kind(name: &str, bases: &[(&str, &str)]) -> WorkspaceType {
    let mut kind = WorkspaceType::new(name);
    kind.spec.initializer = Some(true);
    let bases = bases.iter();
    let bases = bases.map(|(path, name)| WorkspaceTypeReference::new(path, name));
    kind.spec.extend.get_or_insert_default().with = bases.collect();
    kind
}

fn waiting(client: &Client, source: Source) -> (Client, Informer) {
    let client = client.with_source(source).unwrap();
    let informer = client.informer("logicalclusters.core.kcp.io").start();
    (client, informer.unwrap())
}

async fn exactly(informer: &Informer, count: usize) -> Vec<Object> {
    let check = async || Some(informer.store().list()).filter(|all| all.len() == count);
    eventually(&format!("{count} waiting workspaces"), check).await
}

async fn done(_: Workspace) -> Result<Action, Failure> {
    Ok(Action::await_change())
}

async fn program() -> Command {
    let path = tokio::task::spawn_blocking(|| example("initializer"));
    let mut command = Command::new(path.await.unwrap());
    command.kill_on_drop(true);
    command
}

#[tokio::test]
async fn the_example_ends_by_itself_without_arguments() {
    let output = tokio::time::timeout(DEADLINE, program().await.output());
    let output = output.await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.contains("blue is ready on shard-1"), "{said}");
    let half = program().await.args(["--type", "tenant"]).output().await;
    assert_eq!(half.unwrap().status.code(), Some(2));
}

async fn the_example_welcomes_each_new_workspace(kcp: TestKcp) {
    let mut program = program().await;
    let home = kcp.create_workspace().await.unwrap();
    let parent = home.workspace();
    program.arg("--kubeconfig").arg(home.kubeconfig());
    let _running = program.args(["--type", "bare"]).spawn().unwrap();
    // The type comes after the program. The second inherits its initializer, beside kcp's own.
    let mut full = kind("full", &[("root", "universal"), (home.path(), "bare")]);
    full.spec.initializer = None;
    for kind in [kind("bare", &[]), full] {
        parent.create(TYPES, &kind).await.unwrap();
    }

    let check = async |kind: &str, shard: &str| {
        let team = create_workspace(parent, &format!("{kind}-on-{shard}"));
        let team = team
            .of_type(home.path(), kind)
            .on_shard(shard)
            .await
            .unwrap();
        assert_eq!(locate(&team).await.unwrap().shard(), Some(shard));
        let welcome = team.get("configmaps", Some("default"), "welcome").await;
        assert!(welcome.unwrap().found().is_some(), "{kind} on {shard}");
    };
    for shard in kcp.shards() {
        tokio::join!(check("bare", shard), check("full", shard));
    }
}

async fn each_initializer_releases_for_itself_and_only_when_done(kcp: TestKcp) {
    let home = kcp.create_workspace().await.unwrap();
    let parent = home.workspace();
    for kind in [kind("base", &[]), kind("top", &[(home.path(), "base")])] {
        parent.create(TYPES, &kind).await.unwrap();
    }
    let team = || {
        let team = create_workspace(parent, "team").of_type(home.path(), "top");
        team.on_shard(kcp.shards().last().unwrap())
            .ignore_existing()
    };
    let ready = tokio::spawn(team().timeout(DEADLINE * 3).into_future());
    let (client, for_top) = waiting(home.client(), Source::initializer("top"));
    let (_, for_base) = waiting(home.client(), Source::initializer_in(home.path(), "base"));
    let at_top = exactly(&for_top, 1).await.remove(0);
    let at_base = exactly(&for_base, 1).await.remove(0);
    let pending = async || {
        let live = client.get(&at_base).typed::<apis::LogicalCluster>().await;
        let status = live.unwrap().found().unwrap().status.clone();
        status.unwrap().initializers
    };
    let [base, top] = ["base", "top"].map(|name| format!("{}:{name}", home.cluster()));

    let later = Action::requeue(Duration::from_secs(1));
    let unfinished = initialize(&client, &at_top, async |_| Ok(later)).await;
    assert_eq!(unfinished.unwrap(), later);
    let failed = initialize(&client, &at_top, async |_| Err("no".into())).await;
    assert_eq!(failed.unwrap_err().to_string(), "no");
    let mistaken = terminate(&client, &at_top, done).await.unwrap_err();
    assert!(mistaken.is_terminal() && mistaken.to_string().contains("Source::terminator"));
    assert_eq!(pending().await, [base.clone(), top]);

    let released = initialize(&client, &at_top, done).await;
    assert_eq!(released.unwrap(), Action::await_change());
    assert_eq!(pending().await, std::slice::from_ref(&base));
    let stale = initialize(&client, &at_top, async |_| Err("run again".into())).await;
    assert!(stale.is_ok(), "{stale:?}");
    exactly(&for_top, 0).await;
    eventually("a timeout to name the initializer", async || {
        let error = team().timeout(Duration::from_secs(2)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        error.to_string().contains(&base).then_some(())
    })
    .await;

    assert!(!ready.is_finished());
    let _ = initialize(&client, &at_base, done).await.unwrap();
    assert_eq!(ready.await.unwrap().unwrap().cluster(), at_base.cluster());
}

async fn a_terminator_works_inside_before_the_content_goes(kcp: TestKcp) {
    let home = kcp.create_workspace().await.unwrap();
    let parent = home.workspace();
    let mut billed = kind("billed", &[("root", "universal")]);
    (billed.spec.initializer, billed.spec.terminator) = (None, Some(true));
    parent.create(TYPES, &billed).await.unwrap();
    let (client, informer) = waiting(home.client(), Source::terminator("billed"));
    for shard in kcp.shards() {
        let team = create_workspace(parent, shard).on_shard(shard);
        let team = team.of_type(home.path(), "billed").await.unwrap();
        let bill = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"due": shard},
            "metadata": {"namespace": "default", "name": "bill"},
        });
        team.create("configmaps", &bill).await.unwrap();
        informer.synced().await.unwrap();
        exactly(&informer, 0).await;

        let object = parent.get(WORKSPACES, None, shard).await.unwrap();
        home.client()
            .delete(&object.found().unwrap())
            .await
            .unwrap();
        let cluster = exactly(&informer, 1).await.remove(0);
        assert_eq!(cluster.cluster(), team.cluster());
        let settle = async |inside: Workspace| {
            let bill = inside.get("configmaps", Some("default"), "bill").await?;
            let bill = bill.found().ok_or("the bill is gone")?;
            assert_eq!(bill["data"]["due"], shard.as_str());
            client.delete(&bill).await?.or_error()?;
            Ok(Action::await_change())
        };
        // The URL may show the workspace a moment before it lets the terminator in.
        let inside = client.workspace_of(&cluster);
        eventually("the content", async || inside.list("namespaces").await.ok()).await;
        let released = terminate(&client, &cluster, settle).await;
        assert_eq!(released.unwrap(), Action::await_change());
        let wait = parent.wait(DEADLINE * 2).object(WORKSPACES, None, shard);
        wait.deleted().await.unwrap();
    }
}

/// A strict server with the type `root:tenant`, and its shard's admin.
async fn with_type(kind: WorkspaceType) -> (Kcp, Client) {
    let kcp = Kcp::start_strict().await.unwrap();
    kcp.root().create(json!(kind)).unwrap();
    let client = Client::from_config(kcp.root().config()).unwrap();
    (kcp, client)
}

fn tenant_on(shard: &str) -> serde_json::Value {
    let location = json!({"selector": {"matchLabels": {"name": shard}}});
    let mut workspace = json!(apis::Workspace::new(shard));
    workspace["spec"] = json!({"type": {"name": "tenant"}, "location": location});
    workspace
}

#[tokio::test]
async fn a_workspace_without_a_creator_is_explained_and_kept() {
    let (_kcp, admin) = with_type(kind("tenant", &[])).await;
    let root = admin.own_workspace().unwrap();
    root.create(WORKSPACES, &tenant_on("root")).await.unwrap();
    let (client, informer) = waiting(&admin, Source::initializer("tenant"));
    let cluster = exactly(&informer, 1).await.remove(0);
    let work = async |inside: Workspace| {
        inside.list("namespaces").await?;
        Ok(Action::await_change())
    };
    let failure = initialize(&client, &cluster, work).await.unwrap_err();
    let said = failure.to_string();
    assert!(said.contains("needs initializerPermissions"), "{said}");
    assert!(client.get(&cluster).await.unwrap().found().is_some());
}

#[tokio::test]
async fn a_new_shard_is_followed_and_a_withdrawn_url_while_it_has_work() {
    let (kcp, admin) = with_type(kind("tenant", &[])).await;
    let (client, informer) = waiting(&admin, Source::initializer("tenant"));
    kcp.root().create(tenant_on("late")).unwrap();
    informer.synced().await.unwrap();
    assert!(informer.store().is_empty());
    kcp.add_shard("late").await.unwrap();
    let cluster = exactly(&informer, 1).await.remove(0);

    // As after the cache server has lost its Shards.
    let no_urls = json!({"status": {"virtualWorkspaces": null}});
    kcp.root().patch_status(TYPES, "tenant", no_urls).unwrap();
    let followed = || Vec::from_iter(informer.status().endpoints().map(|(url, _)| url.clone()));
    let only_the_busy = async || (followed() == [cluster.endpoint().clone()]).then_some(());
    eventually("the idle URL to be dropped", only_the_busy).await;
    assert_eq!(informer.store().len(), 1);
    let _ = initialize(&client, &cluster, done).await.unwrap();
    let none = async || followed().is_empty().then_some(());
    eventually("the other to be dropped", none).await;
}

#[tokio::test]
async fn a_type_without_the_hook_is_warned_about() {
    let log = Log::capture();
    let (_kcp, admin) = with_type(kind("tenant", &[])).await;
    let (_, informer) = waiting(&admin, Source::terminator("tenant"));
    informer.synced().await.unwrap();
    assert!(log.text().contains("lacks `terminator: true`"));
    let bad = admin.with_source(Source::initializer("../tenant"));
    assert_eq!(bad.unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// Only a real kcp has RBAC. The rights are those that `docs/workspaces.md` names.
mod the_documented_rights_suffice {
    use super::*;
    use crate::support::{Space, real_test_kcp, text};
    use kcp_kube::{controller::Controller, testing::TestWorkspace};

    async fn service_account(home: &TestWorkspace) -> Client {
        let (admin, rbac) = (
            Space::new(home.config()),
            "/apis/rbac.authorization.k8s.io/v1",
        );
        let (accounts, name) = (
            "/api/v1/namespaces/default/serviceaccounts",
            json!({"name": "a"}),
        );
        admin.create(accounts, json!({"metadata": name})).await;
        let rule = json!({
            "apiGroups": ["tenancy.kcp.io"], "resources": ["workspacetypes"],
            "resourceNames": ["tenant"], "verbs": ["list", "watch", "initialize", "terminate"],
        });
        let role = json!({"metadata": name, "rules": [rule]});
        admin.create(&format!("{rbac}/clusterroles"), role).await;
        let binding = json!({
            "metadata": name, "roleRef": {"kind": "ClusterRole", "name": "a"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "a"}],
        });
        admin
            .create(&format!("{rbac}/clusterrolebindings"), binding)
            .await;
        let token = admin
            .create(&format!("{accounts}/a/token"), json!({"spec": {}}))
            .await;
        let mut config = home.config();
        config.auth_info = Default::default();
        config.auth_info.token = Some(text(&token["status"]["token"]).into());
        Client::from_config(config).unwrap()
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn kcp() {
        let Some(kcp) = real_test_kcp().await else {
            return;
        };
        let home = kcp.create_workspace().await.unwrap();
        let mut tenant = json!(kind("tenant", &[]));
        let rules = json!([{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["list"]}]);
        tenant["spec"] = json!({
            "initializer": true, "initializerPermissions": rules,
            "terminator": true, "terminatorPermissions": rules,
        });
        home.workspace().create(TYPES, &tenant).await.unwrap();
        let account = service_account(&home).await;
        for source in [Source::initializer("tenant"), Source::terminator("tenant")] {
            let (_, informer) = waiting(&account, source);
            let works = async || {
                let state = informer.status().state().clone();
                state.is_synced().then_some(()).ok_or(format!("{state:?}"))
            };
            crate::support::eventually_ok(works).await;
            tokio::spawn(Controller::new(informer).run(async |request| {
                let work = async |inside: Workspace| {
                    inside.list("namespaces").await?;
                    Ok(Action::await_change())
                };
                match request.object() {
                    Some(it) if it.is_deleting() => terminate(request.client(), it, work).await,
                    Some(it) => initialize(request.client(), it, work).await,
                    None => Ok(Action::await_change()),
                }
            }));
        }

        let team = create_workspace(home.workspace(), "team").of_type(home.path(), "tenant");
        team.on_shard(kcp.shards().last().unwrap()).await.unwrap();
        let object = home
            .workspace()
            .get(WORKSPACES, None, "team")
            .await
            .unwrap();
        home.client()
            .delete(&object.found().unwrap())
            .await
            .unwrap();
        let wait = home.workspace().wait(DEADLINE * 2);
        wait.object(WORKSPACES, None, "team")
            .deleted()
            .await
            .unwrap();
    }
}
