//! The protobuf bodies that `kubectl create namespace`, `configmap`, `secret` and `serviceaccount` send.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::testing::json::Json;

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1;
    Some(
        bytes
            .split_off(..length)?
            .iter()
            .rev()
            .fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)),
    )
}

/// The numbers and contents of a message's fields that are not empty. Any number but zero is refused.
fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (tag, length) = (varint(&mut message)?, varint(&mut message)?);
        match (tag & 7, length) {
            (0 | 2, 0) => {}
            (2, _) => fields.push((
                tag >> 3,
                message.split_off(..usize::try_from(length).ok()?)?,
            )),
            _ => return None,
        }
    }
    Some(fields)
}

/// Fields 1 and 2, as in a map entry.
fn pair(message: &[u8]) -> Option<[&[u8]; 2]> {
    let fields = fields(message)?;
    Some([1, 2].map(|wanted| {
        fields
            .iter()
            .find(|(number, _)| *number == wanted)
            .map_or(&[][..], |(_, bytes)| bytes)
    }))
}

/// `None` for anything that this small decoder would not read in full.
pub(super) fn decode(body: &[u8]) -> Option<Value> {
    let text = |bytes| std::str::from_utf8(bytes).ok();
    let [type_names, message] = pair(body.strip_prefix(b"k8s\0")?)?;
    let [api_version, kind] = pair(type_names)?.map(text);
    let mut object = json!({"apiVersion": api_version?, "kind": kind?});
    for (number, bytes) in fields(message)? {
        match (kind?, number) {
            ("Namespace" | "ConfigMap" | "Secret" | "ServiceAccount", 1) => {
                for (number, bytes) in fields(bytes)? {
                    let field = match number {
                        1 => "name",
                        2 => "generateName",
                        3 => "namespace",
                        11 => "labels",
                        12 => "annotations",
                        _ => return None,
                    };
                    match number {
                        ..=3 => object.set(&["metadata", field], text(bytes)?),
                        _ => object.set(
                            &["metadata", field, text(pair(bytes)?[0])?],
                            text(pair(bytes)?[1])?,
                        ),
                    }
                }
            }
            // The server sets a new namespace's spec and status itself.
            ("Namespace", 2 | 3) => {}
            ("ConfigMap", 2) => {
                object.set(&["data", text(pair(bytes)?[0])?], text(pair(bytes)?[1])?)
            }
            ("ConfigMap", 3) => object.set(
                &["binaryData", text(pair(bytes)?[0])?],
                STANDARD.encode(pair(bytes)?[1]),
            ),
            ("Secret", 2) => object.set(
                &["data", text(pair(bytes)?[0])?],
                STANDARD.encode(pair(bytes)?[1]),
            ),
            ("Secret", 3) => object.set(&["type"], text(bytes)?),
            _ => return None,
        }
    }
    Some(object)
}
