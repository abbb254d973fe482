//! kcp's own types.

use super::fixture::Served;
use crate::support::{DEADLINE, on_both_servers};
use kcp_kube::apis::{
    self, APIBinding, APIExport, APIExportEndpointSlice, APIResourceSchema, LogicalCluster, Shard,
    WorkspaceType,
};
use kcp_kube::testing::TestKcp;
use kcp_kube::{Resource, Workspace};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

on_both_servers!(what_the_server_sends_survives_a_round_trip);

/// Go writes `null` or `[]` where we write nothing.
fn without_empty(json: &Value) -> Value {
    let is_empty = |it: &Value| it.is_null() || *it == json!([]);
    match json {
        Value::Array(items) => items.iter().map(without_empty).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, it)| !is_empty(it));
            fields
                .map(|(key, it)| (key.clone(), without_empty(it)))
                .collect()
        }
        other => other.clone(),
    }
}

/// Adds a field of a later kcp to every object that is kcp's to define.
fn with_unknown(json: &mut Value) {
    const OTHERS: [&str; 11] = [
        "metadata",
        "names",
        "subresources",
        "secretRef",
        "createdBy",
        "selector",
        "matchLabels",
        "additionalWorkspaceLabels",
        "additionalPrinterColumns",
        "initializerPermissions",
        "terminatorPermissions",
    ];
    match json {
        Value::Array(items) => items.iter_mut().for_each(with_unknown),
        Value::Object(fields) => {
            for (_, field) in fields
                .iter_mut()
                .filter(|(key, _)| !OTHERS.contains(&key.as_str()))
            {
                with_unknown(field);
            }
            fields.insert("later".into(), json!({"big": 9_007_199_254_740_993_u64}));
            fields
                .entry("phase")
                .and_modify(|phase| *phase = "Hibernating".into());
        }
        _ => {}
    }
}

async fn round_trip<K>(workspace: &Workspace, filled: impl Fn(&K) -> bool)
where
    K: kube::Resource<DynamicType = ()> + DeserializeOwned + Serialize,
{
    let resource = Resource::of::<K>().unwrap();
    let objects = workspace.list(&resource).await.unwrap();
    let decode = |json: &Value| K::deserialize(json).unwrap();
    assert!(objects.iter().any(|it| filled(&decode(it))), "{resource}");
    for object in objects {
        let mut json = Value::clone(&object);
        with_unknown(&mut json);
        assert_eq!(
            without_empty(&json!(decode(&json))),
            without_empty(&json),
            "{resource}"
        );
    }
}

async fn what_the_server_sends_survives_a_round_trip(kcp: TestKcp) {
    let served = Served::start(&kcp).await;
    served.bucket("a").await;
    let (provider, tenant) = (served.provider.workspace(), served.tenant.workspace());
    let root = served.provider.client().workspace("root").unwrap();
    let identity = Some(served.published.identity());
    round_trip(provider, |it: &APIExport| {
        it.status
            .as_ref()
            .and_then(|it| it.identity_hash.as_deref())
            == identity
    })
    .await;
    round_trip(provider, |it: &APIResourceSchema| {
        it.spec.names.list_kind.as_deref() == Some("BucketList")
    })
    .await;
    round_trip(provider, |it: &APIExportEndpointSlice| {
        it.status.iter().any(|it| !it.endpoints.is_empty())
    })
    .await;
    round_trip(tenant, |it: &APIBinding| {
        it.bound_resources()
            .iter()
            .any(|it| Some(&*it.schema.identity_hash) == identity && !it.schema.uid.is_empty())
    })
    .await;
    round_trip(tenant, |it: &LogicalCluster| {
        it.status
            .iter()
            .any(|it| it.phase.as_deref() == Some("Ready"))
    })
    .await;
    round_trip(&root, |it: &apis::Workspace| {
        it.spec.cluster.as_deref() == Some(served.tenant.cluster()) && it.spec.url.is_some()
    })
    .await;
    let mut tenants = WorkspaceType::new("tenant");
    tenants.spec.initializer = Some(true);
    let made = provider.create("workspacetypes.tenancy.kcp.io", &tenants);
    made.await.unwrap();
    let wait = provider
        .wait(DEADLINE)
        .object("workspacetypes.tenancy.kcp.io", None, "tenant");
    let has_urls =
        |it: &WorkspaceType| it.status.iter().any(|it| !it.virtual_workspaces.is_empty());
    wait.typed::<WorkspaceType>()
        .until(|it| has_urls(it))
        .await
        .unwrap();
    round_trip(provider, has_urls).await;
    round_trip(&root, |it: &Shard| it.spec.base_url.starts_with("http")).await;
}
