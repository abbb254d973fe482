use super::fixture::{BUCKETS, Bucket, Served, export};
use crate::support::{DEADLINE, eventually, on_both_servers};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kcp_kube::apis::APIExport;
use kcp_kube::provider::Export;
use kcp_kube::testing::TestKcp;
use kcp_kube::{ErrorKind, Workspace};
use kube::CustomResourceExt;
use serde_json::{Value, json};

on_both_servers!(
    again_writes_nothing_and_a_new_field_reaches_tenants,
    a_change_that_loses_data_is_refused,
    the_printed_manifests_are_what_it_publishes
);

const EXPORTS: &str = "apiexports.apis.kcp.io";
const SCHEMAS: &str = "apiresourceschemas.apis.kcp.io";

fn crd(edit: impl FnOnce(&mut Value)) -> CustomResourceDefinition {
    let mut crd = json!(Bucket::crd());
    edit(&mut crd["spec"]);
    serde_json::from_value(crd).unwrap()
}

fn fields(spec: &mut Value) -> &mut Value {
    &mut spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
}

fn changed(edit: impl FnOnce(&mut Value)) -> Export {
    Export::new("buckets").crd(&crd(edit))
}

/// The export's generation, and how many schemas there are.
async fn state(provider: &Workspace) -> (Option<i64>, usize) {
    let export = provider
        .get(EXPORTS, None, "buckets")
        .await
        .unwrap()
        .found()
        .unwrap();
    (
        export.object().generation(),
        provider.list(SCHEMAS).await.unwrap().len(),
    )
}

async fn again_writes_nothing_and_a_new_field_reaches_tenants(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    let (provider, tenant) = (served.provider.workspace(), served.tenant.workspace());
    let before = state(provider).await;
    let again = export().publish(provider).await.unwrap();
    assert!(served.published.is_changed() && !again.is_changed());
    assert_eq!(
        (again.identity(), state(provider).await),
        (served.published.identity(), before)
    );
    assert_eq!(again.identity().len(), 64);

    let wider = changed(|spec| fields(spec)["quota"] = json!({"type": "integer"}));
    assert!(wider.publish(provider).await.unwrap().is_changed());
    assert_eq!(state(provider).await.1, 2);
    let bucket = json!({"apiVersion": "kit.example.io/v1", "kind": "Bucket",
        "metadata": {"namespace": "default", "name": "a"}, "spec": {"quota": 3}});
    let created = eventually("the new schema", async || {
        tenant.create(BUCKETS, &bucket).await.ok()
    })
    .await;
    assert_eq!(created.parse::<Value>().unwrap()["spec"]["quota"], 3);
}

async fn a_change_that_loses_data_is_refused(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    served.bucket("a").await;
    let provider = served.provider.workspace();
    let before = state(provider).await;
    let narrower = changed(|spec| *fields(spec) = json!({"zone": {"type": "string"}}));
    for (export, cause) in [
        (narrower.clone(), "spec.region"),
        (
            changed(|spec| spec["versions"][0]["name"] = "v2".into()),
            "v1",
        ),
        (
            changed(|spec| spec["scope"] = "Cluster".into()),
            "kind or scope",
        ),
        (Export::new("buckets"), "no longer be offered"),
    ] {
        let error = export.publish(provider).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rejected, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(state(provider).await, before);
    }
    assert!(
        narrower
            .allow_loss()
            .publish(provider)
            .await
            .unwrap()
            .is_changed()
    );
}

async fn the_printed_manifests_are_what_it_publishes(kcp: TestKcp) {
    let home = kcp.create_workspace().await.unwrap();
    // kcp wants a listKind, a singular and a conversion, which a CRD may leave out.
    let export = changed(|spec| {
        spec["names"] = json!({"kind": "Bucket", "plural": "buckets"});
        let mut second = spec["versions"][0].clone();
        (second["name"], second["storage"]) = ("v2".into(), false.into());
        spec["versions"].as_array_mut().unwrap().push(second);
    });
    let export = export
        .claim("secrets", &["get"])
        .claim("secrets", &["list"]);
    let objects = serde_saphyr::from_multiple::<Value>(&export.manifests().unwrap()).unwrap();
    assert_eq!(
        objects[1]["spec"]["permissionClaims"][0]["verbs"],
        json!(["get", "list"])
    );
    for (resource, object) in [SCHEMAS, EXPORTS].into_iter().zip(&objects) {
        home.workspace().create(resource, object).await.unwrap();
    }
    let applied = home
        .workspace()
        .wait(DEADLINE)
        .object(EXPORTS, None, "buckets");
    applied
        .typed::<APIExport>()
        .until(|it| it.status.is_some())
        .await
        .unwrap();
    assert!(!export.publish(home.workspace()).await.unwrap().is_changed());
    assert_eq!(state(home.workspace()).await.1, 1);
}

#[tokio::test]
async fn an_admin_can_prove_that_a_field_is_unused() {
    let kcp = TestKcp::embedded().await.unwrap();
    let (served, embedded) = (Served::start(&kcp).await, kcp.as_embedded().unwrap());
    let admin = embedded
        .client()
        .unwrap()
        .with_source(kcp_kube::Source::shards())
        .unwrap();
    let narrower = changed(|spec| *fields(spec) = json!({"zone": {"type": "string"}}));
    let published = narrower
        .check_with(&admin)
        .publish(served.provider.workspace())
        .await;
    assert!(published.unwrap().is_changed());
}

#[test]
fn a_schemas_name_depends_on_its_content_alone() {
    let crd = |kind: &str, labels: Value| {
        let crd = json!({"metadata": {"labels": labels}, "spec": {
            "group": "example.io", "scope": "Cluster", "names": {"kind": kind, "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        }});
        let yaml = Export::new("things")
            .crd(&serde_json::from_value(crd).unwrap())
            .manifests();
        serde_saphyr::from_multiple::<Value>(&yaml.unwrap()).unwrap()[0]["metadata"]["name"].take()
    };
    // Part of the stored format.
    assert_eq!(crd("Thing", json!({})), "v99d58efffb5f.things.example.io");
    assert_eq!(crd("Thing", json!({"a": "b"})), crd("Thing", json!({})));
    assert_ne!(crd("Other", json!({})), crd("Thing", json!({})));
}

#[test]
fn bad_input_names_its_cause() {
    let webhook = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "a", "name": "b"}}}});
    for (export, cause) in [
        (export().resource::<Bucket>(), "offered twice"),
        (export().claim("secrets", &[]), "no verbs"),
        (export().claim("Secrets", &["get"]), "Secrets"),
        (
            changed(|spec| spec["conversion"] = webhook),
            "without a url",
        ),
        (
            changed(|spec| spec["versions"][0]["schema"] = Value::Null),
            "no schema",
        ),
    ] {
        let error = export.manifests().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

/// The embedded server has no RBAC.
mod the_printed_rights_suffice_for_replicas_and_a_check {
    use super::*;
    use crate::{provider::fixture::service_account, support::real_test_kcp};
    use kcp_kube::lease::{Election, Split, Timing};

    #[tokio::test(flavor = "multi_thread")]
    async fn kcp() {
        let Some(kcp) = real_test_kcp().await else {
            return;
        };
        let served = Served::start(&kcp).await;
        served.bucket("a").await;
        let account = async |name, rbac: kcp_kube::provider::Rbac| {
            let file = service_account(&served.provider, &rbac.manifests().unwrap(), name).await;
            let home = kcp_kube::Client::from_kubeconfig(&file)
                .await
                .unwrap()
                .own_workspace()
                .unwrap();
            let lease = async || {
                home.get("leases.coordination.k8s.io", Some("default"), "lock")
                    .await
                    .ok()
            };
            eventually("the last role to take effect", lease).await;
            home
        };
        let timing = Timing::new(std::time::Duration::from_secs(6));

        let home = account("one", export().rbac("default", "one").election("lock")).await;
        let candidate = Election::new(&home, "default", "lock")
            .timing(timing)
            .start()
            .unwrap();
        drop(candidate.lead().await.unwrap());
        candidate.step_down().await.unwrap();
        let other = home
            .get("leases.coordination.k8s.io", Some("default"), "other")
            .await;
        assert_eq!(other.unwrap_err().kind(), ErrorKind::Forbidden);

        let home = account("many", export().rbac("default", "many").publish().split()).await;
        let replica = Split::new(&home, "default", "share")
            .slots(1)
            .timing(timing)
            .start()
            .unwrap();
        eventually("a slot", async || replica.slots().pop()).await;
        replica.leave().await.unwrap();
        let narrower = changed(|spec| *fields(spec) = json!({"zone": {"type": "string"}}));
        let refused = narrower.publish(&home).await.unwrap_err().to_string();
        assert!(
            refused.contains("spec.region") && refused.contains("1 object"),
            "{refused}"
        );
    }
}
