//! Widgets as a shard would list them: about 1.4 kB of JSON each, over half of it managedFields.
//!
//! Each has three or four labels and a checksum annotation beside kcp's two. Every second one has
//! an owner and every fifth a finalizer. All is a function of the object's number.

use super::protobuf::{self, message};
use fastrand::Rng;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time},
    jiff::Timestamp,
};
use serde_json::json;
use std::collections::BTreeMap;

pub(crate) const VERSIONS: [&str; 3] = ["v1", "v2", "v1beta1"];
const NAMESPACES: [&str; 5] = [
    "default",
    "production",
    "staging",
    "team-platform",
    "team-data",
];
const AREAS: [&str; 5] = ["billing", "catalog", "checkout", "identity", "search"];
const ROLES: [&str; 4] = ["api", "cache", "gateway", "worker"];
const MANAGERS: [&str; 3] = ["helm", "kustomize", "widget-operator"];
const TIERS: [&str; 3] = ["backend", "frontend", "batch"];
const CLUSTER: &str = "kcp.io/cluster";
const ORIGINAL_VERSION: &str = "kcp.io/original-api-version";
const FIRST_VERSION: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Workload {
    pub(crate) objects: usize,
    pub(crate) workspaces: usize,
    /// Changes to objects chosen at random.
    pub(crate) events: usize,
    /// Further objects that come and go, each with a label key and value of its own.
    pub(crate) churn: usize,
    /// No two objects share the value of a label, or of an annotation other than kcp's.
    pub(crate) hostile: bool,
    /// The events change each object once, so that no two can be merged.
    pub(crate) distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    Json,
    Protobuf,
    /// JSON with a spec and a status, which add about 550 bytes.
    Whole,
}

/// Random numbers that depend only on what they are for.
fn dice(purpose: u64, number: usize) -> Rng {
    Rng::with_seed(Rng::with_seed(purpose << 48 | number as u64).u64(..))
}

fn digits(rng: &mut Rng, base: u32, count: usize) -> String {
    (0..count).map(|_| rng.digit(base)).collect()
}

fn uid(rng: &mut Rng) -> String {
    [8, 4, 4, 4, 12]
        .map(|count| digits(rng, 16, count))
        .join("-")
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

impl Workload {
    /// The resourceVersion of the first list. Each event raises it by one.
    pub(crate) fn listed_at(&self) -> usize {
        FIRST_VERSION + self.objects
    }

    pub(crate) fn listed(&self, index: usize) -> Widget {
        self.widget(index, FIRST_VERSION + index + 1)
    }

    /// The resourceVersion of a second list, and of its last object.
    pub(crate) fn relisted_at(&self) -> usize {
        self.listed_at() + self.objects
    }

    /// An object in a second list, if it is among the one in `every` that have changed by then.
    pub(crate) fn relisted(&self, index: usize, every: usize) -> Option<Widget> {
        let has_changed = (self.objects - 1 - index).is_multiple_of(every);
        has_changed.then(|| self.widget(index, self.listed_at() + index + 1))
    }

    pub(crate) fn modified(&self, event: usize) -> Widget {
        let index = if self.distinct {
            // A prime that is larger than any workload, so this visits all.
            event * 179_424_673 % self.objects
        } else {
            dice(1, event).usize(..self.objects)
        };
        self.widget(index, self.listed_at() + event + 1)
    }

    /// All that come and go are first added, then deleted.
    pub(crate) fn churned(&self, event: usize) -> (&'static str, Widget) {
        let number = event % self.churn;
        let mut widget = self.widget(self.objects + number, self.listed_at() + event + 1);
        let labels = widget.0.labels.get_or_insert_default();
        labels.insert(format!("example.io/job-{number}"), format!("run-{number}"));
        (
            if event < self.churn {
                "ADDED"
            } else {
                "DELETED"
            },
            widget,
        )
    }

    fn widget(&self, index: usize, resource_version: usize) -> Widget {
        let workspace = &mut dice(2, index % self.objects * self.workspaces / self.objects);
        let (cluster, release) = (digits(workspace, 36, 16), digits(workspace, 36, 10));
        let rng = &mut dice(3, index);
        let app = format!("{}-{}", pick(rng, &AREAS), pick(rng, &ROLES));
        let mut labels = BTreeMap::from([
            (
                "app.kubernetes.io/managed-by".into(),
                pick(rng, &MANAGERS).into(),
            ),
            ("app.kubernetes.io/name".into(), app.clone()),
            ("example.io/tier".into(), pick(rng, &TIERS).into()),
        ]);
        if rng.bool() {
            labels.insert("example.io/release".into(), release);
        }
        if self.hostile {
            labels
                .values_mut()
                .for_each(|value| *value += &format!("-{index}"));
        }
        let annotations = BTreeMap::from([
            (
                "example.io/checksum".into(),
                digits(&mut dice(4, resource_version), 16, 32),
            ),
            (CLUSTER.into(), cluster),
            (
                ORIGINAL_VERSION.into(),
                format!("example.io/{}", pick(workspace, &VERSIONS)),
            ),
        ]);
        let owner = index
            .is_multiple_of(2)
            .then(|| uid(rng))
            .map(|uid| OwnerReference {
                api_version: "example.io/v1".into(),
                kind: "WidgetSet".into(),
                name: format!("{app}-{}", &uid[..8]),
                uid,
                controller: Some(true),
                block_owner_deletion: Some(true),
            });
        let created = Timestamp::from_second(1_735_689_600 + rng.i64(0..365 * 86_400)).unwrap();
        Widget(ObjectMeta {
            name: Some(format!("{app}-{}-{index}", digits(rng, 36, 5))),
            namespace: Some(pick(rng, &NAMESPACES).into()),
            uid: Some(uid(rng)),
            resource_version: Some(resource_version.to_string()),
            generation: Some(if resource_version > self.listed_at() {
                2
            } else {
                1
            }),
            creation_timestamp: Some(Time(created)),
            labels: Some(labels),
            annotations: Some(annotations),
            owner_references: owner.map(|owner| vec![owner]),
            finalizers: index
                .is_multiple_of(5)
                .then(|| vec!["example.io/cleanup".into()]),
            ..ObjectMeta::default()
        })
    }
}

pub(crate) struct Widget(pub(crate) ObjectMeta);

/// An entry of managedFields.
struct Managed<'a> {
    manager: &'a str,
    fields: String,
    subresource: &'a str,
}

fn field_set<T: AsRef<str>>(prefix: &str, names: impl IntoIterator<Item = T>) -> String {
    let member = |name: T| format!(",{}:{{}}", json!(format!("{prefix}:{}", name.as_ref())));
    format!(
        r#"{{".":{{}}{}}}"#,
        names.into_iter().map(member).collect::<String>()
    )
}

impl Widget {
    /// The length of all values that are the object's own, and not a key or kcp's.
    pub(crate) fn value_bytes(&self) -> usize {
        let meta = &self.0;
        let identity = [
            &meta.name,
            &meta.namespace,
            &meta.uid,
            &meta.resource_version,
        ];
        let entries = meta.labels.iter().chain(&meta.annotations).flatten();
        let values = entries
            .filter(|(key, _)| !key.starts_with("kcp.io/"))
            .map(|(_, value)| value);
        let owners = meta
            .owner_references
            .iter()
            .flatten()
            .flat_map(|o| [&o.name, &o.uid]);
        identity
            .into_iter()
            .flatten()
            .chain(values)
            .chain(owners)
            .map(String::len)
            .sum()
    }

    fn managed(&self) -> [Managed<'_>; 2] {
        let labels = self.0.labels.as_ref().unwrap();
        let mut own = format!(
            r#""f:annotations":{},"f:labels":{}"#,
            field_set("f", ["example.io/checksum"]),
            field_set("f", labels.keys())
        );
        if let Some(owners) = &self.0.owner_references {
            let keys = owners
                .iter()
                .map(|owner| json!({"uid": owner.uid}).to_string());
            own += &format!(r#","f:ownerReferences":{}"#, field_set("k", keys));
        }
        if let Some(finalizers) = &self.0.finalizers {
            let values = finalizers
                .iter()
                .map(|finalizer| json!(finalizer).to_string());
            own += &format!(r#","f:finalizers":{}"#, field_set("v", values));
        }
        let spec = field_set("f", ["color", "replicas", "size"]);
        let status = field_set("f", ["conditions", "observedGeneration", "phase"]);
        [
            Managed {
                manager: &labels["app.kubernetes.io/managed-by"],
                fields: format!(r#"{{"f:metadata":{{{own}}},"f:spec":{spec}}}"#),
                subresource: "",
            },
            Managed {
                manager: "widget-controller",
                fields: format!(r#"{{"f:status":{status}}}"#),
                subresource: "status",
            },
        ]
    }

    /// A JSON object, or a protobuf `ObjectMeta`.
    pub(crate) fn encode(&self, encoding: Encoding) -> Vec<u8> {
        let api_version = &self.0.annotations.as_ref().unwrap()[ORIGINAL_VERSION];
        let time = self.0.creation_timestamp.as_ref().unwrap();
        if encoding == Encoding::Protobuf {
            let managed = self.managed().map(|entry| {
                message()
                    .bytes(1, entry.manager)
                    .bytes(2, "Update")
                    .bytes(3, api_version)
                    .bytes(4, protobuf::time(time))
                    .bytes(6, "FieldsV1")
                    .bytes(7, message().bytes(1, entry.fields))
                    .bytes(8, entry.subresource)
            });
            return protobuf::metadata(&self.0).each(17, managed).0;
        }
        let managed = self.managed().map(|Managed { manager, fields, subresource }| {
            let subresource = match subresource {
                "" => String::new(),
                name => format!(r#","subresource":"{name}""#),
            };
            format!(
                r#"{{"manager":"{manager}","operation":"Update","apiVersion":"{api_version}","time":"{}","fieldsType":"FieldsV1","fieldsV1":{fields}{subresource}}}"#,
                time.0
            )
        });
        let metadata = serde_json::to_string(&self.0).unwrap();
        let metadata = format!(
            r#""metadata":{},"managedFields":[{}]}}"#,
            metadata.strip_suffix('}').unwrap(),
            managed.join(",")
        );
        let object = if encoding == Encoding::Whole {
            let content = self.content();
            format!(r#"{{"apiVersion":"example.io/v1","kind":"Widget",{metadata},{content}}}"#)
        } else {
            format!(
                r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1",{metadata}}}"#
            )
        };
        object.into_bytes()
    }

    /// The members `spec` and `status`.
    pub(crate) fn content(&self) -> String {
        let (generation, time) = (self.0.generation, &self.0.creation_timestamp);
        let rng = &mut dice(5, time.as_ref().unwrap().0.as_second() as usize);
        let spec = json!({
            "color": pick(rng, &["red", "green", "blue"]),
            "credentials": {"name": format!("widget-{}", digits(rng, 36, 12)), "key": "password"},
            "ports": [{"name": "http", "port": 8080}, {"name": "metrics", "port": 9090}],
            "replicas": generation,
            "size": rng.u32(..1000),
        });
        let conditions = ["Ready", "Synced"].map(|kind| {
            json!({
                "type": kind, "status": "True", "reason": "Reconciled", "message": "all the replicas answer",
                "observedGeneration": generation, "lastTransitionTime": time,
            })
        });
        let status =
            json!({"conditions": conditions, "observedGeneration": generation, "phase": "Ready"});
        format!(r#""spec":{spec},"status":{status}"#)
    }
}

impl Encoding {
    /// Those of metadata.
    pub(crate) const ALL: [Self; 2] = [Self::Json, Self::Protobuf];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Protobuf => "protobuf",
            Self::Whole => "whole",
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::Whole => "application/json",
            Self::Protobuf => protobuf::CONTENT_TYPE,
        }
    }

    pub(crate) fn event(self, kind: &str, widget: &Widget) -> Vec<u8> {
        let item = widget.encode(self);
        match self {
            Self::Json | Self::Whole => [
                br#"{"type":""#,
                kind.as_bytes(),
                br#"","object":"#,
                &item,
                b"}\n",
            ]
            .concat(),
            Self::Protobuf => protobuf::event(kind, item),
        }
    }

    pub(crate) fn list(self, resource_version: usize, token: &str, items: &[Vec<u8>]) -> Vec<u8> {
        if self == Self::Protobuf {
            return protobuf::list(&resource_version.to_string(), token, items);
        }
        let kind = match self {
            Self::Whole => r#""kind":"WidgetList","apiVersion":"example.io/v1""#,
            _ => r#""kind":"PartialObjectMetadataList","apiVersion":"meta.k8s.io/v1""#,
        };
        let head = format!(
            r#"{{{kind},"metadata":{{"resourceVersion":"{resource_version}","continue":"{token}"}},"items":["#
        );
        [head.as_bytes(), &items.join(&b','), b"]}\n"].concat()
    }

    /// The event that forces a relist.
    pub(crate) fn expired(self) -> Vec<u8> {
        if self == Self::Protobuf {
            let status = message()
                .bytes(2, "Failure")
                .bytes(4, "Expired")
                .number(6, 410);
            return protobuf::frame("ERROR", &protobuf::envelope("v1", "Status", status));
        }
        let status =
            json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410});
        format!("{}\n", json!({"type": "ERROR", "object": status})).into_bytes()
    }
}
