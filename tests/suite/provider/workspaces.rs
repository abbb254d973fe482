//! Making, finding and binding workspaces.

use crate::support::{eventually, on_both_servers};
use futures_util::{StreamExt, TryStreamExt};
use kcp_kube::{
    Client, Error, ErrorKind, Source, Workspace,
    apis::{self, APIBinding, WorkspaceType},
    provider::{bind, create_workspace, locate, walk},
    testing::{Claim, Crd, ExportSpec, Fault, Kcp, TestKcp, Verb},
};
use std::time::Duration;

on_both_servers!(
    workspaces_are_made_located_and_walked,
    an_export_is_bound_with_the_claims_that_are_named
);

pub(super) const TYPES: &str = "workspacetypes.tenancy.kcp.io";
pub(super) const WORKSPACES: &str = "workspaces.tenancy.kcp.io";
const BRIEF: Duration = Duration::from_secs(2);

#[track_caller]
fn assert_error<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("an error");
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "{error:?}"
    );
}

async fn paths_below(top: &Workspace) -> Vec<Result<String, ErrorKind>> {
    let paths = walk(top).map_ok(|found| found.path().to_string());
    paths.map_err(|error| error.kind()).collect().await
}

async fn workspaces_are_made_located_and_walked(kcp: TestKcp) {
    let home = kcp.create_workspace().await.unwrap();
    let (client, top) = (home.client(), home.workspace());
    let far = kcp.shards().last().unwrap();
    let org = create_workspace(top, "org").on_shard(far);
    let org = org.label("tier", "gold").await.unwrap();
    // Each is used at once: for a child, for a type, and for content.
    let team = create_workspace(&org, "team").on_shard("root");
    let team = team.await.unwrap();
    let default = team.get("namespaces", None, "default").await.unwrap();
    assert!(default.found().is_some());
    org.create(TYPES, &WorkspaceType::new("bare"))
        .await
        .unwrap();
    let org_path = format!("{}:org", home.path());
    let leaf = || create_workspace(&team, "leaf");
    let made = leaf()
        .of_type(&org_path, "bare")
        .on_shard(far)
        .await
        .unwrap();
    assert!(made.list("namespaces").await.unwrap().is_empty());

    let leaf_path = format!("{org_path}:team:leaf");
    let by_name = locate(&made).await.unwrap();
    assert_eq!(by_name.path().as_str(), leaf_path);
    assert_eq!(by_name.cluster(), made.cluster());
    assert_eq!(by_name.shard(), Some(far.as_str()));
    let by_path = locate(&client.workspace(&leaf_path).unwrap()).await;
    assert_eq!(by_path.unwrap(), by_name);

    let taken = ErrorKind::AlreadyExists;
    assert_error(leaf().await, taken, "already exists");
    let again = || leaf().ignore_existing();
    let same = again().of_type(&org_path, "bare").on_shard(far).await;
    assert_eq!(same.unwrap().cluster(), made.cluster());
    assert_error(
        again().of_type("root", "universal").await,
        taken,
        "its type",
    );
    assert_error(again().on_shard("other").await, taken, "its shard");

    let new = |name| create_workspace(top, name).timeout(BRIEF);
    assert_error(new("../a").await, ErrorKind::InvalidInput, "DNS labels");
    let untyped = new("a").of_type("root", "misspelt").await;
    assert_error(untyped, ErrorKind::Forbidden, "misspelt");
    eventually("kcp to say that it has no such shard", async || {
        let lost = new("lost").on_shard("missing").ignore_existing();
        let error = lost.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        error
            .to_string()
            .contains("no shard takes it")
            .then_some(())
    })
    .await;

    let found: Vec<_> = walk(top).try_collect().await.unwrap();
    let seen = found.iter();
    let seen = Vec::from_iter(seen.map(|it| (it.path().to_string(), it.cluster(), it.shard())));
    let far = Some(far.as_str());
    assert_eq!(
        seen,
        [
            (format!("{}:lost", home.path()), None, None),
            (org_path.clone(), Some(org.cluster()), far),
            (
                format!("{org_path}:team"),
                Some(team.cluster()),
                Some("root")
            ),
            (leaf_path.clone(), Some(made.cluster()), far),
        ]
    );
    assert_eq!(found[1].object().object().label("tier"), Some("gold"));
    assert_eq!(paths_below(&team).await, [Ok(leaf_path)]);
}

async fn an_export_is_bound_with_the_claims_that_are_named(kcp: TestKcp) {
    let (home, tenant) = tokio::join!(kcp.create_workspace(), kcp.create_workspace_on(1));
    let (home, tenant) = (home.unwrap(), tenant.unwrap());
    let spec = ExportSpec::new("widgets").resource(Crd::new("example.io", "widgets", "Widget"));
    let spec = spec.claim(Claim::new("", "secrets").verbs(["get", "list"]));
    let objects = spec.claim(Claim::new("", "configmaps")).to_json();
    for (plural, object) in ["apiresourceschemas", "apiexports"].iter().zip(objects) {
        let resource = format!("{plural}.apis.kcp.io");
        home.workspace().create(resource, &object).await.unwrap();
    }
    let to = |path, export| bind(tenant.workspace(), path, export);
    let applied = |binding: &APIBinding| {
        let claims = &binding.status.as_ref().unwrap().applied_permission_claims;
        let mut all = Vec::from_iter(
            claims
                .iter()
                .map(|it| format!("{} {:?}", it.resource, it.verbs)),
        );
        all.sort();
        all
    };
    let secrets = r#"secrets ["get", "list"]"#;

    let binding = to(home.path(), "widgets").accept("secrets").await.unwrap();
    assert_eq!(applied(&binding), [secrets]);
    let widgets = tenant.workspace().list("widgets.example.io").await;
    assert!(widgets.unwrap().is_empty());
    let again = to(home.cluster(), "widgets").await.unwrap();
    assert_eq!(again.spec, binding.spec);
    let all = to(home.path(), "widgets")
        .accept_all_claims()
        .await
        .unwrap();
    assert_eq!(applied(&all), [r#"configmaps ["*"]"#, secrets]);
    assert_eq!(all.object().uid(), binding.object().uid());

    let unclaimed = to(home.path(), "widgets").accept("events").await;
    assert_error(unclaimed, ErrorKind::InvalidInput, "no claim on events");
    let other = to("root", "tenancy.kcp.io").name("widgets").await;
    assert_error(other, ErrorKind::AlreadyExists, "another export");
    let missing = to(home.path(), "gadgets").timeout(BRIEF).await;
    assert_error(missing, ErrorKind::Forbidden, "gadgets");
}

#[tokio::test]
async fn a_rejected_claim_is_accepted_with_its_old_selector() {
    let kcp = Kcp::start_strict().await.unwrap();
    let spec = ExportSpec::new("none").claim(Claim::new("", "secrets"));
    kcp.create_workspace("provider")
        .unwrap()
        .export(spec)
        .unwrap();
    let client = kcp.client().unwrap();
    let team = create_workspace(&client.workspace("root").unwrap(), "team");
    let team = team.await.unwrap();
    let binding = bind(&team, "root:provider", "none").await.unwrap();
    let selector = serde_json::json!({"matchLabels": {"shared": "yes"}});
    let answer = Claim::new("", "secrets")
        .selector(selector.clone())
        .rejected();
    let reject = client.update(&binding, |binding, _| {
        binding["spec"]["permissionClaims"] = vec![answer.to_json()].into();
        Ok(())
    });
    reject.await.unwrap();

    let binding = bind(&team, "root:provider", "none").accept("secrets");
    let answers = serde_json::to_value(&binding.await.unwrap().spec.permission_claims).unwrap();
    assert_eq!(answers.as_array().unwrap().len(), 1);
    assert_eq!(answers[0]["state"], "Accepted");
    assert_eq!(answers[0]["selector"], selector);
}

#[tokio::test]
async fn a_create_outlasts_a_refusal_and_a_lost_reply() {
    let kcp = Kcp::start_strict().await.unwrap();
    let client = kcp.client().unwrap();
    for (name, fault) in [("a", Fault::status(403)), ("b", Fault::lost_reply())] {
        let fault = kcp.inject(fault.on_verb(Verb::Create).times(1));
        let made = create_workspace(&client.workspace("root").unwrap(), name).await;
        let expected = kcp.workspace(&format!("root:{name}")).unwrap();
        assert_eq!(made.unwrap().cluster(), expected.cluster());
        assert_eq!(fault.fired(), 1);
    }
}

#[tokio::test]
async fn a_shards_admin_reaches_other_shards_only_with_that_source() {
    let kcp = Kcp::start_strict().await.unwrap();
    kcp.add_shard("far").await.unwrap();
    let near = kcp.client().unwrap();
    let all = near.with_source(Source::shards()).unwrap();
    let root = all.workspace("root").unwrap();
    let org = create_workspace(&root, "org").on_shard("far");
    let org = org.await.unwrap();
    create_workspace(&org, "team").await.unwrap();
    assert_eq!(locate(&org).await.unwrap().shard(), Some("far"));
    let [org, team] = ["root:org", "root:org:team"].map(|path| Ok(path.to_owned()));
    assert_eq!(paths_below(&root).await, [org.clone(), team]);

    // To this client the root shard shows `org` as empty, which must not pass for the truth.
    let root = near.workspace("root").unwrap();
    assert_eq!(paths_below(&root).await, [org, Err(ErrorKind::NotFound)]);
    let astray = create_workspace(&root, "astray").on_shard("far").await;
    assert_error(astray, ErrorKind::NotFound, "another shard");
}

#[tokio::test]
async fn a_walk_reports_what_it_cannot_list_and_goes_on() {
    let kcp = Kcp::start_strict().await.unwrap();
    let [closed, gone, open] = ["a", "b", "c"].map(|name| kcp.create_workspace(name).unwrap());
    for parent in [&closed, &gone, &open] {
        parent.create_workspace("child").unwrap();
    }
    let mut cycle = apis::Workspace::new("up");
    cycle.spec.cluster = Some(open.cluster().into());
    open.create(serde_json::to_value(cycle).unwrap()).unwrap();
    kcp.inject(Fault::status(403).on_cluster(closed.cluster()));
    let client = Client::from_config(kcp.front_proxy_config()).unwrap();

    let mut found = walk(&client.workspace("root").unwrap());
    assert_eq!(found.next().await.unwrap().unwrap().path(), "root:a");
    kcp.delete_workspace(&gone).unwrap();
    let rest = found
        .map_ok(|it| it.path().to_string())
        .map_err(|it| it.kind());
    let [b, c, child, up] = ["b", "c", "c:child", "c:up"].map(|it| Ok(format!("root:{it}")));
    let refused = Err(ErrorKind::Forbidden);
    assert_eq!(rest.collect::<Vec<_>>().await, [b, c, refused, child, up]);
}

#[tokio::test]
async fn a_workspace_is_not_done_before_the_apis_of_its_type_are_served() {
    let kcp = Kcp::start_strict().await.unwrap();
    let spec = ExportSpec::new("widgets").resource(Crd::new("example.io", "widgets", "Widget"));
    kcp.create_workspace("provider")
        .unwrap()
        .export(spec)
        .unwrap();
    let mut kind = serde_json::json!(WorkspaceType::new("tenant"));
    let export = serde_json::json!({"path": "root:provider", "export": "widgets"});
    kind["spec"]["defaultAPIBindings"] = vec![export].into();
    kcp.root().create(kind).unwrap();
    let root = kcp.client().unwrap().workspace("root").unwrap();
    let team = || {
        create_workspace(&root, "team")
            .of_type("root", "tenant")
            .ignore_existing()
    };

    kcp.hold_bindings();
    eventually("a timeout that names the API", async || {
        let error = team().timeout(BRIEF).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout, "{error}");
        error
            .to_string()
            .contains("widgets.example.io")
            .then_some(())
    })
    .await;
    kcp.release_bindings();
    let widgets = team().await.unwrap().list("widgets.example.io").await;
    assert!(widgets.unwrap().is_empty());
}
