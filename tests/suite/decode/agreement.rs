//! JSON, protobuf and `k8s-openapi` agree on random metadata, however it is spelled and cut.

use crate::decode::{JSON, PROTOBUF, protobuf};
use fastrand::Rng;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
    jiff::Timestamp,
};
use kcp_kube::internals::{Seen, Wire, object_from_meta};
use serde_json::{Value, json};
use std::collections::BTreeMap;

fn text(rng: &mut Rng, at_least: usize) -> String {
    const ALPHABET: [char; 20] = [
        'a', 'b', 'c', 'x', '0', '-', '/', ' ', '"', '\\', '\\', '{', '}', '[', ']', '\n', '\0',
        'é', '語', '🦀',
    ];
    let longest = if rng.u8(..10) == 0 { 150 } else { 12 };
    (0..rng.usize(at_least..longest))
        .map(|_| ALPHABET[rng.usize(..ALPHABET.len())])
        .collect()
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.bool().then(|| make(rng))
}

fn several<T, C: FromIterator<T>>(rng: &mut Rng, make: impl Fn(&mut Rng) -> T) -> Option<C> {
    maybe(rng, |rng| (0..rng.usize(1..5)).map(|_| make(rng)).collect())
}

fn random_meta(rng: &mut Rng) -> ObjectMeta {
    let word = |rng: &mut Rng| text(rng, 1);
    let entry = |rng: &mut Rng| (text(rng, 0), text(rng, 0));
    let time = |rng: &mut Rng| Time(Timestamp::from_second(rng.i64(-1 << 32..1 << 36)).unwrap());
    let mut annotations: BTreeMap<_, _> = several(rng, entry).unwrap_or_default();
    annotations.insert("kcp.io/cluster".into(), format!("c{}", rng.u8(..3)));
    annotations.extend(maybe(rng, |rng| {
        ("kcp.io/original-api-version".into(), text(rng, 0))
    }));
    ObjectMeta {
        name: Some(word(rng)),
        namespace: maybe(rng, word),
        generate_name: maybe(rng, word),
        self_link: maybe(rng, word),
        uid: maybe(rng, word),
        resource_version: maybe(rng, word),
        generation: maybe(rng, |rng| rng.i64(..) >> rng.u8(..64) | 1),
        creation_timestamp: maybe(rng, time),
        deletion_timestamp: maybe(rng, time),
        deletion_grace_period_seconds: maybe(rng, |rng| rng.i64(..) >> rng.u8(..64)),
        labels: several(rng, entry),
        annotations: Some(annotations),
        finalizers: several(rng, word),
        owner_references: several(rng, |rng| OwnerReference {
            api_version: text(rng, 0),
            kind: text(rng, 0),
            name: text(rng, 0),
            uid: text(rng, 0),
            controller: maybe(rng, Rng::bool),
            block_owner_deletion: maybe(rng, Rng::bool),
        }),
        managed_fields: None,
    }
}

fn junk(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => Value::Null,
        1 => json!(rng.bool()),
        2 => json!((rng.f64() - 0.5) * 1e30),
        3 => json!(text(rng, 0)),
        4 => (0..rng.u8(..4)).map(|_| junk(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4))
            .map(|_| (text(rng, 0), junk(rng, depth - 1)))
            .collect(),
    }
}

/// JSON with members in any order, stray space and needless escapes.
fn spell(rng: &mut Rng, value: &Value) -> String {
    let spelled = match value {
        Value::Array(elements) => {
            let elements: Vec<_> = elements.iter().map(|value| spell(rng, value)).collect();
            format!("[{}]", elements.join(","))
        }
        Value::Object(members) => {
            let member =
                |(key, value)| format!("{}:{}", spell(rng, &json!(key)), spell(rng, value));
            let mut members: Vec<_> = members.iter().map(member).collect();
            rng.shuffle(&mut members);
            format!("{{{}}}", members.join(","))
        }
        Value::String(text) if rng.u8(..10) == 0 => {
            let units: String = text
                .encode_utf16()
                .map(|unit| format!("\\u{unit:04X}"))
                .collect();
            format!("\"{units}\"")
        }
        other => other.to_string(),
    };
    let mut space = || ["", "", "", "", " ", "\r\n\t"][rng.usize(..6)];
    format!("{}{spelled}{}", space(), space())
}

fn json_object(rng: &mut Rng, meta: &ObjectMeta) -> Value {
    let mut metadata = json!(meta);
    for field in [
        "namespace",
        "generation",
        "creationTimestamp",
        "labels",
        "finalizers",
    ] {
        if metadata.get(field).is_none() && rng.bool() {
            metadata[field] = Value::Null;
        }
    }
    metadata["managedFields"] = json!([{"fieldsV1": {"f:spec": junk(rng, 4)}}]);
    metadata["fromTheFuture"] = junk(rng, 2);
    json!({"kind": "Widget", "metadata": metadata, "spec": {"metadata": junk(rng, 4)}})
}

fn cut<'a>(rng: &mut Rng, mut body: &'a [u8]) -> Vec<&'a [u8]> {
    let longest = 1 << rng.u8(1..14);
    let mut chunks = Vec::new();
    while !body.is_empty() {
        chunks.push(
            body.split_off(..rng.usize(..longest).min(body.len()))
                .unwrap(),
        );
    }
    chunks
}

#[test]
fn all_decoders_agree() {
    let mut wire = Wire::default();
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let metas: Vec<_> = (0..rng.u8(..5)).map(|_| random_meta(rng)).collect();
        let items: Vec<_> = metas.iter().map(|meta| json_object(rng, meta)).collect();
        let mut expected = Vec::new();
        for (meta, item) in metas.iter().zip(&items) {
            let spelled = spell(rng, item);
            let reference: kube::core::PartialObjectMeta = serde_json::from_str(&spelled).unwrap();
            assert_eq!(
                &ObjectMeta {
                    managed_fields: None,
                    ..reference.metadata
                },
                meta,
                "seed {seed}"
            );
            let object = wire.object(spelled.as_bytes()).unwrap();
            assert_eq!(&object.to_meta(), meta, "seed {seed}");
            assert_eq!(
                object_from_meta(object.cluster().clone(), meta).unwrap(),
                object
            );
            expected.push(Seen::Object(object));
        }

        let (version, token) = (text(rng, 0), text(rng, 0));
        let list = json!({"metadata": {"resourceVersion": version, "continue": token}, "items": items, "x": junk(rng, 2)});
        let encode = |meta| protobuf::metadata(meta).bytes(17, "managed").number(99, -1);
        for (format, body) in [
            (JSON, spell(rng, &list).into_bytes()),
            (
                PROTOBUF,
                protobuf::list(&version, &token, metas.iter().map(encode)),
            ),
        ] {
            let mut seen = Vec::new();
            let end = wire.list(format, cut(rng, &body), |item, json| {
                if format == JSON {
                    assert_eq!(
                        serde_json::from_slice::<Value>(json).unwrap(),
                        items[seen.len()]
                    );
                }
                seen.push(item);
            });
            assert_eq!(
                end.unwrap(),
                (version.clone(), token.clone()),
                "seed {seed}, {format}"
            );
            assert_eq!(seen, expected, "seed {seed}, {format}");
        }

        let json_event = |item| spell(rng, &json!({"type": "ADDED", "object": item})).into_bytes();
        let json_events: Vec<u8> = items.iter().flat_map(json_event).collect();
        let protobuf_events = metas
            .iter()
            .flat_map(|meta| protobuf::event("MODIFIED", encode(meta)))
            .collect();
        for (format, body) in [(JSON, json_events), (PROTOBUF, protobuf_events)] {
            let mut seen = Vec::new();
            wire.watch(format, cut(rng, &body), |frame| seen.push(frame))
                .unwrap();
            assert_eq!(seen, expected, "seed {seed}, {format}");
        }
    }
}
