//! The least that any client does: receive the bytes and, for JSON, scan them with `serde_json`.
//! Protobuf states its lengths, so it needs no scan.

use crate::{
    common::workload::{Encoding, Workload},
    contender::Contender,
    process::Remote,
};
use anyhow::{Context, Result};
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::IgnoredAny;

const PAGE: usize = 500;

pub(crate) struct Floor {
    client: kube::Client,
    encoding: Encoding,
    workload: Workload,
}

impl Floor {
    pub(crate) fn new(remote: &Remote, encoding: Encoding) -> Result<Self> {
        Ok(Self {
            client: remote.config(encoding)?.try_into()?,
            encoding,
            workload: remote.workload,
        })
    }

    async fn get(&self, query: String) -> Result<Body> {
        let request = http::Request::get(format!("/apis/example.io/v1/widgets?{query}"));
        Ok(self
            .client
            .send(request.body(Body::empty())?)
            .await?
            .into_body())
    }

    /// Takes the whole events from the front of `pending`, and counts them.
    fn take_events(&self, pending: &mut Vec<u8>) -> usize {
        let (mut used, mut events) = (0, 0);
        if self.encoding != Encoding::Protobuf {
            let mut values =
                serde_json::Deserializer::from_slice(pending).into_iter::<IgnoredAny>();
            events = values.by_ref().take_while(Result::is_ok).count();
            used = values.byte_offset();
        } else {
            while let Some(length) = pending[used..].first_chunk()
                && let end = used + 4 + u32::from_be_bytes(*length) as usize
                && end <= pending.len()
            {
                (used, events) = (end, events + 1);
            }
        }
        pending.drain(..used);
        events
    }
}

impl Contender for Floor {
    async fn list(&mut self, _version: usize) -> Result<()> {
        let mut page = Vec::new();
        for start in (0..self.workload.objects).step_by(PAGE) {
            let mut body = self.get(format!("limit={PAGE}&continue={start}")).await?;
            while let Some(frame) = body.frame().await {
                if let (Ok(chunk), Encoding::Json | Encoding::Whole) =
                    (frame?.into_data(), self.encoding)
                {
                    page.extend_from_slice(&chunk);
                }
            }
            if self.encoding != Encoding::Protobuf {
                serde_json::from_slice::<IgnoredAny>(&page)?;
                page.clear();
            }
        }
        Ok(())
    }

    async fn watch(&mut self, since: usize, events: usize) -> Result<()> {
        let mut body = self
            .get(format!("watch=true&resourceVersion={since}"))
            .await?;
        let (mut pending, mut seen) = (Vec::new(), 0);
        while seen < events {
            let frame = body.frame().await.context("the watch ended")??;
            pending.extend_from_slice(&frame.into_data().unwrap_or_default());
            seen += self.take_events(&mut pending);
        }
        Ok(())
    }

    fn holds(&self) -> Option<usize> {
        None
    }
}
