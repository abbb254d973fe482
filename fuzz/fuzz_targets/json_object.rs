//! Wherever `k8s-openapi` reads an object's metadata, we read the same.
#![no_main]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kcp_kube::{ErrorKind, Limits, internals};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let cluster = kcp_kube::ClusterName::implicit();
    let mut wire = internals::Wire::new(Some(cluster.clone()), Limits::default(), &[]);
    match wire.object(body) {
        Ok(object) => kcp_kube_fuzz::check_object(&object),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Decode),
    }

    // Written out again, it has no duplicate members, on which parsers may differ.
    let Ok(value) = serde_json::from_slice::<Value>(body) else {
        return;
    };
    let Ok(meta) = serde_json::from_value::<ObjectMeta>(value["metadata"].clone()) else {
        return;
    };
    let ours = wire.object(value.to_string().as_bytes());
    assert_eq!(ours.ok(), internals::object_from_meta(cluster, &meta).ok());
});
