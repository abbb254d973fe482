use tokio::process::Command;

use crate::embedded::raw::*;

#[tokio::test]
async fn kubectl_works() {
    let Some(program) = crate::support::program("kubectl") else {
        return;
    };
    let (kcp, dir) = (
        kcp_kube::testing::Kcp::start().await.unwrap(),
        tempfile::tempdir().unwrap(),
    );
    kcp.write_kubeconfig(dir.path().join("config")).unwrap();
    let map = |key: &str| serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": {key: "1"}});
    for (file, object) in [
        ("crd", crd().to_json()),
        ("a", widget("a")),
        ("m1", map("x")),
        ("m2", map("y")),
    ] {
        std::fs::write(dir.path().join(file), object.to_string()).unwrap();
    }
    for (line, expected) in [
        ("create -f crd", "created"),
        (
            "wait --for condition=Established crd/widgets.example.io",
            "condition met",
        ),
        ("api-resources", "widgets"),
        ("apply -f a", "created"),
        ("apply -f a", "unchanged"),
        ("apply --server-side -f a", "serverside-applied"),
        (
            r#"patch widget a --type merge -p {"spec":{"size":7}}"#,
            "patched",
        ),
        ("get widgets -A -o jsonpath={.items[0].spec.size}", "7"),
        ("apply -f m1", "created"),
        ("apply -f m2", "configured"),
        ("get cm m -o jsonpath={.data}", r#"{"y":"1"}"#),
        ("label cm m a=b", "labeled"),
        ("create namespace n", "created"),
        ("create configmap c -n n --from-literal k=v", "created"),
        ("create secret generic s --from-literal k=v", "created"),
        ("get cm/c -n n -o jsonpath={.data.k}", "v"),
        ("get secret/s -o jsonpath={.data.k}", "dg=="),
        ("delete namespace n", "deleted"),
        ("delete widget a", "deleted"),
    ] {
        let mut command = Command::new(&program);
        command
            .current_dir(&dir)
            .args(["--kubeconfig=config", "--cache-dir=cache"])
            .args(line.split(' '));
        let output = command.output().await.unwrap();
        let (out, errors) = (
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr),
        );
        assert!(
            output.status.success() && out.contains(expected),
            "kubectl {line}: {out}{errors}"
        );
    }
}
