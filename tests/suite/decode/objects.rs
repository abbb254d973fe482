//! What an object tells of itself.

use kcp_kube::{ErrorKind, Limits, Object, internals::Wire};

const WIDGET: &[u8] = br#"{"metadata": {
    "name": "a", "namespace": "default", "uid": "u", "resourceVersion": "7",
    "creationTimestamp": "2025-01-01T01:00:00.5+01:00", "deletionTimestamp": "1970-01-01T00:00:00Z",
    "labels": {"tier": "old", "empty": null, "tier": "web"},
    "annotations": {"kcp.io/cluster": "one", "kcp.io/original-api-version": "example.io/v2",
        "kcp.io/path": "root", "note": "hunter2", "notes": "kept"},
    "finalizers": ["z", "a"],
    "ownerReferences": [{"apiVersion": "v1", "kind": "K", "name": "o", "uid": "ou", "controller": true}]
}}"#;

fn widget(cluster: Option<&str>, dropped: &[&str]) -> Object {
    let cluster = cluster.map(|name| name.parse().unwrap());
    Wire::new(cluster, Limits::default(), dropped)
        .object(WIDGET)
        .unwrap()
}

#[test]
fn accessors() {
    let widget = widget(None, &[]);
    assert_eq!(widget.key().to_string(), "widgets.example.io one|default/a");
    assert_eq!(widget.resource().version(), Some("v1"));
    assert_eq!(widget.original_api_version(), Some("example.io/v2"));
    assert_eq!(
        widget.creation_timestamp().unwrap().as_second(),
        1_735_689_600
    );
    assert!(widget.is_deleting());
    assert!(widget.labels().eq([("empty", ""), ("tier", "web")]));
    assert_eq!(widget.annotation("notes"), Some("kept"));
    assert!(widget.matches(&"tier=web,!other".parse().unwrap()));
    assert!(!widget.matches(&"tier=old".parse().unwrap()));
    assert!(widget.has_finalizer("a") && !widget.has_finalizer("b"));
    let owner = widget.owners().next().unwrap();
    assert_eq!(
        [owner.api_version(), owner.kind(), owner.name(), owner.uid()],
        ["v1", "K", "o", "ou"]
    );
    assert!(owner.is_controller() && !owner.blocks_owner_deletion());
}

#[test]
fn debug_shows_no_annotation_value() {
    let shown = format!("{:#?}", widget(None, &[]));
    assert!(
        shown.contains("note") && !shown.contains("hunter2"),
        "{shown}"
    );
}

#[test]
fn a_single_source_fixes_the_cluster() {
    let fixed = widget(Some("root:two"), &[]);
    assert_eq!(fixed.cluster(), "root:two");
    assert_eq!(fixed.annotation("kcp.io/cluster"), Some("one"));
    assert_ne!(fixed, widget(None, &[]));
}

#[test]
fn a_wildcard_needs_a_cluster_name() {
    for annotations in [
        "null",
        r#"{"kcp.io/cluster":"../x"}"#,
        r#"{"kcp.io/cluster":"(local)"}"#,
        r#"{"kcp.io/cluster":""}"#,
    ] {
        let json = format!(r#"{{"metadata":{{"name":"a","annotations":{annotations}}}}}"#);
        let error = Wire::default().object(json.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
        assert!(error.to_string().contains("kcp.io/cluster"), "{error}");
    }
}

#[test]
fn annotations_can_be_dropped_but_not_those_that_route() {
    let widget = widget(None, &["kcp.io/*", "note"]);
    let keys = widget.annotations().map(|(key, _)| key);
    assert!(keys.eq(["kcp.io/cluster", "kcp.io/original-api-version", "notes"]));
    assert_eq!(widget.owners().next().unwrap().uid(), "ou");
}

#[test]
fn an_object_is_one_allocation_and_its_shape_goes_with_it() {
    let mut wire = Wire::default();
    let json = str::from_utf8(WIDGET)
        .unwrap()
        .replace("deletionTimestamp", "skipped");
    let _first = wire.object(json.as_bytes()).unwrap();
    let second = allocation_counter::measure(|| drop(wire.object(json.as_bytes())));
    assert_eq!(second.count_total, 1);

    let churn = allocation_counter::measure(|| {
        for n in 0..10_000 {
            let json = format!(
                r#"{{"metadata":{{"name":"a","annotations":{{"k{n}":"","kcp.io/cluster":"c{n}"}}}}}}"#
            );
            wire.object(json.as_bytes()).unwrap();
        }
    });
    assert!(churn.bytes_current < 8 << 10, "{churn:?}");
}
