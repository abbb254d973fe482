use crate::sweep::program::{Ran, command};
use kcp_kube::testing::Kcp;

#[tokio::test]
async fn wrong_usage_exits_with_2_and_sends_nothing() {
    let (kcp, dir) = (
        Kcp::start_strict().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let kubeconfig = dir.path().join("config");
    kcp.write_kubeconfig(&kubeconfig).unwrap();
    for line in [
        "",
        "purge configmaps",
        "list",
        "list configmaps extra",
        "list ../secrets",
        "list widgets..io",
        "list configmaps -o yaml",
        "list configmaps -l a=(",
        "list configmaps -n ../x",
        "list configmaps --endpoint-slice a/b",
        "list configmaps --endpoint-slice a --single",
        "label configmaps",
        "label configmaps key",
        "label configmaps =value",
        "label configmaps key=no!",
        "label configmaps a/b/c-",
        "label configmaps a=b --watch",
        "label * a=b",
        "set configmaps /data/a",
        "set configmaps data/a=1",
        "set configmaps =1",
        "set configmaps /data/a~2=1",
        "set configmaps /data/a=unquoted",
        "set configmaps /data/a=",
        "set * /data/a=1 -l a=b",
        "delete configmaps",
        "delete configmaps -n default",
        "delete configmaps --selector=",
        "delete * --all",
        "list configmaps --workspace Root",
        "list configmaps --workspace root:org:",
        "list configmaps --workspace=",
        "list configmaps --context=",
        "--all-shards list configmaps --single",
        "--listen 127.0.0.1:0 list configmaps",
        "--context list configmaps",
        "list configmaps --shard-kubeconfig a=b",
        "list configmaps --all-shards --shard-kubeconfig a",
        "finalizer",
        "finalizer remove configmaps",
        "finalizer remove configmaps example.io/a",
        "finalizer remove a! configmaps",
        "versions widgets.example.io --retire v1 --workspace root:a",
        "gc --split --leader-elect",
        "gc --split --allow a=b",
        "gc --qps 0",
        "gc --burst 5",
        "claims --listen 8080",
        "completions",
    ] {
        let ran = Ran::of(command(&kubeconfig, line).spawn().unwrap()).await;
        assert_eq!((ran.code, &*ran.stdout), (Some(2), ""), "{line}: {ran:?}");
        assert!(!ran.stderr.is_empty(), "{line}");
    }
    assert!(kcp.requests().is_empty());
}
