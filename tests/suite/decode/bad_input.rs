//! A bad item costs only itself, and a bad reply is never taken for an empty one.

use crate::decode::{
    JSON, PROTOBUF, list,
    protobuf::{self, Message, message},
    watch,
};
use kcp_kube::{
    ErrorKind::{Decode, LimitExceeded},
    Limits,
    internals::{Seen, Wire},
};

/// An object in `one|n`, with more metadata.
fn json(more: &[u8]) -> Vec<u8> {
    let known =
        br#""annotations":{"kcp.io/cluster":"one"},"namespace":"n","resourceVersion":"7"}}"#;
    [br#"{"metadata":{"#, more, b",", known].concat()
}

fn json_list(items: &[&[u8]]) -> Vec<u8> {
    [&b"{\"items\":["[..], &items.join(&b','), b"]}"].concat()
}

fn json_event(kind: &str, object: &[u8]) -> Vec<u8> {
    [
        br#"{"type":""#,
        kind.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ]
    .concat()
}

/// The same in protobuf.
fn proto(more: Message) -> Message {
    let cluster = message().bytes(1, "kcp.io/cluster").bytes(2, "one");
    more.bytes(3, "n").bytes(6, "7").bytes(12, cluster)
}

fn good_json() -> Vec<u8> {
    json(br#""name":"good""#)
}

fn good_proto() -> Message {
    proto(message().bytes(1, "good"))
}

/// Puts `bad` before a good item in a list and in a watch, and returns the key that was salvaged.
fn salvaged(format: &str, bad: &[u8]) -> Option<String> {
    let (page, events) = match format {
        JSON => (
            json_list(&[bad, &good_json()]),
            [json_event("ADDED", bad), json_event("ADDED", &good_json())],
        ),
        _ => (
            protobuf::list("", "", [bad, &good_proto().0]),
            [
                protobuf::event("ADDED", bad),
                protobuf::event("ADDED", good_proto()),
            ],
        ),
    };
    let (seen, end) = list(format, Limits::default(), page);
    assert!(end.is_ok(), "{}", bad.escape_ascii());
    assert_eq!(
        watch(format, Limits::default(), events.concat()),
        (seen.clone(), Ok(()))
    );
    let [
        Seen::Undecodable {
            key,
            resource_version,
            message,
        },
        Seen::Object(good),
    ] = &seen[..]
    else {
        panic!("{} gave {seen:?}", bad.escape_ascii());
    };
    assert_eq!(good.name(), "good");
    assert!(!message.contains("hunter2"), "{message}");
    assert!(key.is_none() || resource_version.as_deref() == Some("7"));
    key.as_ref().map(ToString::to_string)
}

#[test]
fn a_bad_field_is_reported_with_its_key() {
    let key = Some("widgets.example.io one|n/a".to_owned());
    for field in [
        &br#""uid":7"#[..],
        br#""generation":"hunter2""#,
        br#""generation":1.5"#,
        br#""generation":9223372036854775808"#,
        br#""creationTimestamp":"hunter2""#,
        br#""creationTimestamp":"2025-02-30T00:00:00Z""#,
        br#""deletionTimestamp":0"#,
        br#""labels":["hunter2"]"#,
        br#""labels":{"a":{"hunter2":"]"}}"#,
        br#""labels":{"a":"hunter2\ud800"}"#,
        br#""labels":{"a":"\udc00\ud800\u12"}"#,
        br#""labels":{"\q":""}"#,
        b"\"labels\":{\"a\":\"hunter2\xff\"}",
        b"\"labels\":{\"a\xc3\":\"\",\"\xa9\":\"\"}",
        br#""finalizers":[1]"#,
        br#""ownerReferences":[{"controller":"hunter2"}]"#,
    ] {
        assert_eq!(
            salvaged(JSON, &json(&[field, br#","name":"a""#].concat())),
            key
        );
    }
    for field in [
        message().number(5, 7),
        message().bytes(7, "hunter2"),
        message().bytes(8, message().number(1, i64::MAX)),
        message().bytes(11, b"\x0a\x7fhunter2"),
        message().bytes(14, b"hunter2\xff"),
    ] {
        assert_eq!(salvaged(PROTOBUF, &proto(field.bytes(1, "a")).0), key);
    }
}

#[test]
fn no_key_is_made_up() {
    for bad in [
        &json(br#""uid":"u""#)[..],
        &json(br#""name":1"#),
        &json(b"\"name\":\"\xff\""),
        br#"{"metadata":{"name":"a","namespace":1,"annotations":{"kcp.io/cluster":"one"}}}"#,
        b"{\"metadata\":{\"namespace\":\"\xc3\",\"name\":\"\xa9\",\"annotations\":{\"kcp.io/cluster\":\"one\"}}}",
        br#"{"metadata":{"name":"a"}}"#,
        br#"{"metadata":[]}"#,
        b"{}",
        b"null",
        b"12",
        b"\"hunter2\"",
    ] {
        assert_eq!(salvaged(JSON, bad), None);
    }
    let cluster = message().bytes(1, "kcp.io/cluster").bytes(2, "one");
    let named = message().bytes(1, "a").bytes(12, cluster).0;
    for rest in [&b"\x1a\x7f"[..], b"\x18\x01", b"\x07"] {
        assert_eq!(salvaged(PROTOBUF, &[&named, rest].concat()), None);
    }
}

#[test]
fn an_empty_list_must_say_that_it_is_one() {
    for body in [
        r#"{"items":[]}"#,
        r#" {"items":null} "#,
        r#"{"kind":"WidgetList","metadata":null}"#,
    ] {
        assert_eq!(
            list(JSON, Limits::default(), body),
            (vec![], Ok(Default::default()))
        );
    }
    for body in [
        "",
        "{}",
        "[]",
        "null",
        "<html>",
        "404 page not found",
        r#"{"kind":"Status","metadata":{},"code":500}"#,
        r#"{"items":{}}"#,
        r#"{"items":7}"#,
        r#"{"items":[,]}"#,
        r#"{"items":[],}"#,
        r#"{"items":[]}{}"#,
        r#"{"items":[],"metadata":{"continue":1}}"#,
    ] {
        assert_eq!(
            list(JSON, Limits::default(), body),
            (vec![], Err(Decode)),
            "{body}"
        );
        assert_eq!(
            list(PROTOBUF, Limits::default(), body),
            (vec![], Err(Decode)),
            "{body}"
        );
    }
    let status = protobuf::envelope("v1", "Status", message().bytes(2, "Failure"));
    assert_eq!(
        list(PROTOBUF, Limits::default(), status),
        (vec![], Err(Decode))
    );
}

#[test]
fn a_list_cut_anywhere_is_an_error() {
    let json = json_list(&[&good_json(), &good_json()]);
    let proto = protobuf::list("1", "", [good_proto(), good_proto()]);
    // The envelope ends in two empty fields, without which the list is still whole.
    for (format, body) in [(JSON, &json[..]), (PROTOBUF, &proto[..proto.len() - 4])] {
        assert!(list(format, Limits::default(), body).1.is_ok());
        for length in 0..body.len() {
            assert_eq!(
                list(format, Limits::default(), &body[..length]).1,
                Err(Decode)
            );
        }
    }
}

#[test]
fn every_type_of_event() {
    let bookmark = br#"{"metadata":{"resourceVersion":"9","annotations":{"k8s.io/initial-events-end":"true"}}}"#;
    let status = br#"{"status":"Failure","message":"m","reason":"Timeout","code":504,
        "details":{"causes":[{"reason":"ResourceVersionTooLarge"}],"retryAfterSeconds":1}}"#;
    let json = [
        json_event("DELETED", &good_json()),
        json_event("BOOKMARK", br#"{"metadata":{"resourceVersion":"8"}}"#),
        json_event("BOOKMARK", bookmark),
        json_event("ERROR", status),
    ];
    let end = message()
        .bytes(1, "k8s.io/initial-events-end")
        .bytes(2, "true");
    let details = message()
        .bytes(4, message().bytes(1, "ResourceVersionTooLarge"))
        .number(5, 1);
    let failure = message()
        .bytes(2, "Failure")
        .bytes(3, "m")
        .bytes(4, "Timeout")
        .bytes(5, details)
        .number(6, 504);
    let proto = [
        protobuf::event("DELETED", good_proto()),
        protobuf::event("BOOKMARK", message().bytes(6, "8")),
        protobuf::event("BOOKMARK", message().bytes(6, "9").bytes(12, end)),
        protobuf::frame("ERROR", &protobuf::envelope("v1", "Status", failure)),
    ];
    let mark = |version: &str, initial_events_end| Seen::Bookmark {
        resource_version: version.into(),
        initial_events_end,
    };
    let expected = vec![
        Seen::Deleted(Box::new(Seen::Object(
            Wire::default().object(&good_json()).unwrap(),
        ))),
        mark("8", false),
        mark("9", true),
        Seen::Error(serde_json::from_slice(status).unwrap()),
    ];
    assert_eq!(
        watch(JSON, Limits::default(), json.concat()),
        (expected.clone(), Ok(()))
    );
    assert_eq!(
        watch(PROTOBUF, Limits::default(), proto.concat()),
        (expected, Ok(()))
    );
}

#[test]
fn broken_framing_ends_a_watch_after_the_good_events() {
    for broken in [
        &b"<html>"[..],
        b"{}",
        b"[]",
        br#"{"kind":"Status"}"#,
        br#"{"type":"ADDED"}"#,
        br#"{"type" 1}"#,
        &json_event("NEW", &good_json()),
        &json_event("BOOKMARK", b"{}"),
        &json_event("ERROR", b"1"),
    ] {
        let (seen, end) = watch(
            JSON,
            Limits::default(),
            [&json_event("ADDED", &good_json()), broken].concat(),
        );
        assert_eq!(
            (seen.len(), end),
            (1, Err(Decode)),
            "{}",
            broken.escape_ascii()
        );
    }
    for broken in [
        vec![0; 4],
        vec![0, 0, 0, 1, 0xff],
        protobuf::frame("ERROR", b"{}"),
    ] {
        let (seen, end) = watch(
            PROTOBUF,
            Limits::default(),
            [protobuf::event("ADDED", good_proto()), broken].concat(),
        );
        assert_eq!((seen.len(), end), (1, Err(Decode)));
    }
}

#[test]
fn the_size_limit_is_exact_and_needs_no_end_of_the_object() {
    let (item, event) = (good_json(), protobuf::event("ADDED", good_proto()));
    let limit = |bytes| Limits::default().object_bytes(bytes);
    assert!(
        list(JSON, limit(item.len()), json_list(&[&item, &item]))
            .1
            .is_ok()
    );
    assert_eq!(
        list(JSON, limit(item.len() - 1), json_list(&[&item])).1,
        Err(LimitExceeded)
    );
    assert_eq!(
        watch(PROTOBUF, limit(event.len()), event.repeat(2)).1,
        Ok(())
    );
    assert_eq!(
        watch(PROTOBUF, limit(event.len() - 1), &event[..4]).1,
        Err(LimitExceeded)
    );
    assert_eq!(
        list(PROTOBUF, limit(100), protobuf::list("", "", [[0; 100]])).1,
        Err(LimitExceeded)
    );

    let endless = [&br#"{"object":{"spec":""#[..]]
        .into_iter()
        .chain(std::iter::repeat(&b"x"[..]));
    let error = Wire::new(None, limit(200_000), &[])
        .watch(JSON, endless, drop)
        .unwrap_err();
    assert!(
        error.to_string().contains("Limits::object_bytes"),
        "{error}"
    );
}

#[test]
fn nesting_is_limited_and_takes_no_stack() {
    let nested = |levels| {
        let field = format!(
            r#""name":"a","x":{}{}"#,
            "[".repeat(levels),
            "]".repeat(levels)
        );
        json_list(&[&json(field.as_bytes())])
    };
    assert!(list(JSON, Limits::default(), nested(9_998)).1.is_ok());
    assert_eq!(
        list(JSON, Limits::default(), nested(9_999)).1,
        Err(LimitExceeded)
    );
}
