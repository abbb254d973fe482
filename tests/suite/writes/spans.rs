//! What a write tells `tracing`.

use crate::support::{Log, World};
use crate::writes::scene::Scene;

#[tokio::test]
async fn a_span_names_cluster_resource_version_and_name() {
    let log = Log::capture();
    let scene = Scene::new(World::embedded().await);
    scene.serve(0, "v2", &["v2"]).await;
    let widget = scene.add(0, "v2", "a").await;
    scene.client.delete(&widget).await.unwrap();

    let text = log.text();
    let is_ours = |line: &&str| line.contains("outcome=deleted") && line.contains(scene.group());
    let line = text.lines().find(is_ours).expect(&text);
    for field in [
        r#"verb="delete""#,
        &format!("cluster={}", widget.cluster()),
        &format!("resource={}", scene.widgets()),
        r#"version="v2""#,
        r#"namespace="default""#,
        r#"name="a""#,
    ] {
        assert!(line.contains(field), "{field} in {line}");
    }
}
