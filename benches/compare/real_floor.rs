//! The least that a client of a real kcp does: receive a list and a watch in protobuf, unread.

use crate::real::{Follower, SENT};
use anyhow::{Context, Result};
use http_body_util::BodyExt;
use kube::client::Body;
use memchr::memmem;
use serde_json::Value;

const WIDGETS: &str = "/apis/example.io/v1/widgets";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(crate) struct RealFloor {
    client: kube::Client,
    watch: Body,
    unread: Vec<u8>,
}

async fn get(client: &kube::Client, query: &str, format: &str, kind: &str) -> Result<Body> {
    let accept = format!("{format};as={kind};g=meta.k8s.io;v=v1");
    let request = http::Request::get(format!("{WIDGETS}?{query}")).header("accept", accept);
    Ok(client.send(request.body(Body::empty())?).await?.into_body())
}

impl RealFloor {
    pub(crate) async fn new(config: kube::Config) -> Result<Self> {
        let client = config.try_into()?;
        let page = get(
            &client,
            "limit=1",
            "application/json",
            "PartialObjectMetadataList",
        )
        .await?;
        let page: Value = serde_json::from_slice(&page.collect_bytes().await?)?;
        let version = page["metadata"]["resourceVersion"]
            .as_str()
            .context("no list")?;
        let query = format!("watch=true&resourceVersion={version}");
        let watch = get(&client, &query, PROTOBUF, "PartialObjectMetadata").await?;
        Ok(Self {
            client,
            watch,
            unread: Vec::new(),
        })
    }
}

impl Follower for RealFloor {
    async fn sync(&mut self) -> Result<Option<usize>> {
        let mut list = get(&self.client, "", PROTOBUF, "PartialObjectMetadataList").await?;
        while list.frame().await.transpose()?.is_some() {}
        Ok(None)
    }

    async fn next_sent(&mut self) -> Result<u64> {
        // The annotation's key, and the tag and length of its value of 16 digits.
        let key = [SENT.as_bytes(), &[0x12, 16]].concat();
        loop {
            let start = memmem::find(&self.unread, &key).map(|at| at + key.len());
            if let Some(start) = start.filter(|start| start + 16 <= self.unread.len()) {
                let sent = str::from_utf8(&self.unread[start..start + 16])?.parse()?;
                self.unread.drain(..start);
                return Ok(sent);
            }
            let frame = self.watch.frame().await.context("the watch ended")??;
            self.unread
                .extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}
