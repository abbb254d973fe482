//! The workload's objects as a provider would declare them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

pub(crate) const WIDGETS: &str = "widgets.v1.example.io";

#[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize)]
#[kube(group = "example.io", version = "v1", kind = "Widget", namespaced)]
#[kube(status = "Status", schema = "disabled")]
pub(crate) struct Spec {
    color: String,
    credentials: Credentials,
    ports: Vec<Port>,
    replicas: i32,
    size: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Credentials {
    name: String,
    key: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Port {
    name: String,
    port: u16,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    observed_generation: i64,
    phase: String,
}
