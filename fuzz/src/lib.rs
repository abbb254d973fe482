//! What the fuzzers of lists and watches check, beyond the absence of panics.

use kcp_kube::{
    Limits, Object,
    internals::{Seen, Wire, object_from_meta},
};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Limits that short inputs can reach. Without a cluster, objects need their annotation.
pub fn wire(cluster: Option<&str>) -> Wire {
    let limits = Limits::default().object_bytes(2000).nesting(20);
    Wire::new(
        cluster.map(|name| name.parse().unwrap()),
        limits,
        &["drop*"],
    )
}

/// An object survives being unpacked and packed again.
pub fn check_object(object: &Object) {
    assert!(!object.name().is_empty());
    let again = object_from_meta(object.cluster().clone(), &object.to_meta());
    assert_eq!(&again.unwrap(), object);
}

/// Where the network cuts a body makes no difference to what is read from it.
fn check_cuts<T: PartialEq + std::fmt::Debug>(
    body: &[u8],
    read: impl Fn(Wire, std::slice::Chunks<'_, u8>, &mut Vec<Seen>) -> T,
) {
    let cluster = body.len().is_multiple_of(2).then_some("one");
    let [whole, cut] = [usize::MAX, 1 + body.len() % 97].map(|size| {
        let mut seen = Vec::new();
        (read(wire(cluster), body.chunks(size), &mut seen), seen)
    });
    assert_eq!(whole, cut);
    for seen in &whole.1 {
        if let Seen::Object(object) = seen {
            check_object(object);
        }
    }
}

pub fn check_list(format: &str, body: &[u8]) {
    check_cuts(body, |mut wire, chunks, seen| {
        wire.list(format, chunks, |item, _| seen.push(item)).ok()
    });
}

/// Errors are not compared: broken JSON may be noticed only once its brackets have closed.
pub fn check_watch(format: &str, body: &[u8]) {
    check_cuts(body, |mut wire, chunks, seen| {
        drop(wire.watch(format, chunks, |frame| seen.push(frame)))
    });
}
