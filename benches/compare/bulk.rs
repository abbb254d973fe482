//! Bulk writes on a real kube-apiserver, beside kube-rs that is told the version.

use crate::{
    cost::{self, median},
    support::{Bare, MERGE_PATCH, widget_crd},
    table::{Goal, Row, Unit},
};
use anyhow::{Context, Result, ensure};
use cpu_time::ProcessTime;
use futures_util::{StreamExt, TryStreamExt, stream};
use kcp_kube::{Bulk, Client, Object, Outcome, Source};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;
use std::time::Instant;

const CONCURRENCY: usize = 16;

pub(crate) fn rows(objects: usize, rounds: usize) -> Result<Vec<Row>> {
    eprintln!("bulk writes");
    cost::runtime()?.block_on(async {
        match Bare::private(&[]).await {
            Some(server) => compare(&server, objects, rounds).await,
            None => Ok(Vec::new()),
        }
    })
}

async fn compare(server: &Bare, count: usize, rounds: usize) -> Result<Vec<Row>> {
    server
        .install(widget_crd("example.io", "v1", &["v1"]))
        .await;
    let client = Client::from_config(server.config())?.with_source(Source::single())?;
    let mut objects = Vec::new();
    for number in 0..count {
        let metadata = json!({"name": format!("w{number}")});
        let widget = json!({"apiVersion": "example.io/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}});
        let created = server
            .create("/apis/example.io/v1/namespaces/default/widgets", widget)
            .await;
        let created: DynamicObject = serde_json::from_value(created)?;
        objects.push(client.adopt("widgets.v1.example.io", &created)?);
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.io", "v1", "Widget"));
    let plain = kube::Client::try_from(server.config())?;
    let api = Api::namespaced_with(plain.clone(), "default", &resource);

    // They take turns at going first, as the server slows down while its history grows.
    // The first turn of each only opens the connections.
    let mut runs = [Vec::new(), Vec::new(), Vec::new()];
    for (turn, who) in [0, 1, 2, 2, 1, 0]
        .into_iter()
        .cycle()
        .take(3 + 6 * rounds)
        .enumerate()
    {
        let (value, start, cpu) = (turn.to_string(), Instant::now(), ProcessTime::now());
        match who {
            0 => ours(&client, &objects, &value).await?,
            1 => peer(&api, &objects, &value).await?,
            _ => floor(&plain, &objects, &value).await?,
        }
        runs[who].push([
            count as f64 / start.elapsed().as_secs_f64(),
            cpu.elapsed().as_secs_f64() / count as f64,
        ]);
    }
    let figure = |who: usize, index: usize| median(runs[who][1..].iter().map(|run| run[index]));
    let row = |measure: &str, unit, index, goal| Row {
        floor: Some(figure(2, index)),
        ..Row::new(
            measure,
            unit,
            figure(0, index),
            ("kube-rs", figure(1, index)),
            goal,
        )
    };
    Ok(vec![
        row(
            "Bulk writes on a kube-apiserver",
            Unit::PerSecond,
            0,
            Goal::AtLeast(1.0),
        ),
        row(
            "The client's CPU for each of them",
            Unit::Microseconds,
            1,
            Goal::AtMost(1.0),
        ),
    ])
}

async fn ours(client: &Client, objects: &[Object], value: &str) -> Result<()> {
    let bulk = Bulk::new(objects).concurrency(CONCURRENCY);
    let mut results = bulk.run(|object| client.edit_metadata(object).label("turn", value));
    while let Some((_, written)) = results.next().await {
        ensure!(written?.outcome() == Outcome::Updated);
    }
    Ok(())
}

async fn peer(api: &Api<DynamicObject>, objects: &[Object], value: &str) -> Result<()> {
    let write = async |object: &Object| {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"turn": value}}}));
        let written = api
            .patch(object.name(), &PatchParams::default(), &patch)
            .await?;
        ensure!(written.metadata.labels.context("no labels")?["turn"] == value);
        Ok(())
    };
    stream::iter(objects)
        .map(write)
        .buffer_unordered(CONCURRENCY)
        .try_collect()
        .await
}

/// Sends the same patches with kube's bare client, and reads no reply.
async fn floor(client: &kube::Client, objects: &[Object], value: &str) -> Result<()> {
    let patch = json!({"metadata": {"labels": {"turn": value}}}).to_string();
    let write = async |object: &Object| {
        let path = format!(
            "/apis/example.io/v1/namespaces/default/widgets/{}",
            object.name()
        );
        let request = http::Request::patch(path).header("content-type", MERGE_PATCH);
        let reply = client
            .send(request.body(patch.clone().into_bytes().into())?)
            .await?;
        ensure!(reply.status().is_success());
        reply.into_body().collect_bytes().await?;
        Ok(())
    };
    let writes = stream::iter(objects).map(write);
    writes.buffer_unordered(CONCURRENCY).try_collect().await
}
