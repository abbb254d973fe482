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
    ] {
        let ran = Ran::of(command(&kubeconfig, line).spawn().unwrap()).await;
        assert_eq!((ran.code, &*ran.stdout), (Some(2), ""), "{line}: {ran:?}");
        assert!(!ran.stderr.is_empty(), "{line}");
    }
    assert!(kcp.requests().is_empty());
}
