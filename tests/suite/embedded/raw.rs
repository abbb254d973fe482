//! Requests and replies with no client logic in between.

use http_body_util::BodyExt;
use kcp_kube::testing::{Crd, Kcp, Workspace};
use serde_json::{Value, json};

use crate::support::DEADLINE;

pub(crate) const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
pub(crate) const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
pub(crate) const MERGE: &str = "application/merge-patch+json";
pub(crate) const APPLY: &str = "application/apply-patch+yaml";
pub(crate) const WIDGETS: &str = "/apis/example.io/v1/namespaces/default/widgets";
pub(crate) const ALL_WIDGETS: &str = "/clusters/*/apis/example.io/v1/widgets";
pub(crate) const RESOURCE: &str = "widgets.example.io";

pub(crate) fn crd() -> Crd {
    Crd::new("example.io", "widgets", "Widget").status()
}

pub(crate) fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {"size": 1}})
}

/// A workspace that serves widgets and holds these, and a client for it.
pub(crate) async fn setup(widgets: &[&str]) -> (Kcp, Workspace, Raw) {
    let kcp = Kcp::start().await.unwrap();
    let team = kcp.create_workspace("team").unwrap();
    team.install(crd()).unwrap();
    for name in widgets {
        team.create(widget(name)).unwrap();
    }
    let raw = Raw(team.kube_client());
    (kcp, team, raw)
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) headers: http::HeaderMap,
    /// A string, if the body is no JSON.
    pub(crate) body: Value,
}

impl Reply {
    #[track_caller]
    pub(crate) fn expect(self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn names(self) -> Vec<String> {
        let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
        self.expect(200)["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(name)
            .collect()
    }
}

pub(crate) struct Raw(pub(crate) kube::Client);

impl Raw {
    pub(crate) fn over_tcp(mut config: kube::Config) -> Self {
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    async fn start(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: &Value,
    ) -> kube::Result<http::Response<kube::client::Body>> {
        let header = if method == "GET" {
            "accept"
        } else {
            "content-type"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header, media);
        self.0.send(request.body(body.into()).unwrap()).await
    }

    /// `media` is what a GET accepts, or else the body's type.
    pub(crate) async fn try_send(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: Value,
    ) -> kube::Result<Reply> {
        let (head, body) = self.start(method, path, media, &body).await?.into_parts();
        let bytes = body.collect().await?.to_bytes();
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).trim().into());
        Ok(Reply {
            code: head.status.as_u16(),
            headers: head.headers,
            body,
        })
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        self.try_send(method, path, "application/json", body)
            .await
            .unwrap()
    }

    pub(crate) async fn patch(&self, path: &str, media: &str, body: Value) -> Reply {
        self.try_send("PATCH", path, media, body).await.unwrap()
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, Value::Null).await
    }

    pub(crate) async fn get_as(&self, path: &str, accept: &str) -> Reply {
        self.try_send("GET", path, accept, Value::Null)
            .await
            .unwrap()
    }

    pub(crate) async fn watch(&self, path: &str, query: &str) -> Events {
        let response = self
            .start(
                "GET",
                &format!("{path}?watch=true&{query}"),
                METADATA,
                &Value::Null,
            )
            .await
            .unwrap();
        assert_eq!(response.status(), 200);
        Events {
            body: response.into_body(),
            buffer: Vec::new(),
        }
    }
}

pub(crate) struct Events {
    body: kube::client::Body,
    buffer: Vec<u8>,
}

impl Events {
    /// The next event, or `end`, `cut` or `silence` as its type.
    pub(crate) async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                return serde_json::from_slice(self.buffer.drain(..=end).as_slice()).unwrap();
            }
            match tokio::time::timeout(DEADLINE, self.body.frame()).await {
                Ok(Some(Ok(frame))) => self.buffer.extend(frame.into_data().unwrap()),
                Ok(Some(Err(_))) => return json!({"type": "cut"}),
                Ok(None) => return json!({"type": "end"}),
                Err(_) => return json!({"type": "silence"}),
            }
        }
    }

    /// Checks the next events, each written as its type and its object's name or code.
    pub(crate) async fn expect(&mut self, expected: &[&str]) {
        for expected in expected {
            let event = self.next().await;
            let code = event["object"]["code"]
                .as_u64()
                .map(|code| code.to_string())
                .unwrap_or_default();
            let subject = event["object"]["metadata"]["name"]
                .as_str()
                .unwrap_or(&code);
            assert_eq!(
                format!("{} {subject}", event["type"].as_str().unwrap()).trim(),
                *expected
            );
        }
    }
}
