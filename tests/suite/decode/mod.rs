//! The decoders, on bytes alone.

mod agreement;
mod bad_input;
mod objects;
#[path = "../../../benches/common/protobuf.rs"]
mod protobuf;

use kcp_kube::{
    ErrorKind, Limits,
    internals::{Seen, Wire},
};

const JSON: &str = "application/json";
const PROTOBUF: &str = protobuf::CONTENT_TYPE;

type Outcome<T> = (Vec<Seen>, Result<T, ErrorKind>);

/// What `read` gives for the whole body, which it must also give however the body is cut.
fn at_any_cut<T: PartialEq + std::fmt::Debug>(
    body: &[u8],
    read: impl Fn(std::slice::Chunks<'_, u8>) -> T,
) -> T {
    let whole = read(body.chunks(usize::MAX));
    for size in [1, 2, 7, 63, 64, 65, 300] {
        assert_eq!(read(body.chunks(size)), whole, "in chunks of {size}");
    }
    whole
}

fn list(format: &str, limits: Limits, body: impl AsRef<[u8]>) -> Outcome<(String, String)> {
    at_any_cut(body.as_ref(), |chunks| {
        let mut seen = Vec::new();
        let end = Wire::new(None, limits, &[]).list(format, chunks, |item, _| seen.push(item));
        (seen, end.map_err(|error| error.kind()))
    })
}

fn watch(format: &str, limits: Limits, body: impl AsRef<[u8]>) -> Outcome<()> {
    at_any_cut(body.as_ref(), |chunks| {
        let mut seen = Vec::new();
        let end = Wire::new(None, limits, &[]).watch(format, chunks, |frame| seen.push(frame));
        (seen, end.map_err(|error| error.kind()))
    })
}
