//! The `database` example, as a process.

use super::fixture::service_account;
use crate::support::{DEADLINE, eventually, example, on_both_servers, real_test_kcp};
use base64::prelude::{BASE64_STANDARD, Engine};
use kcp_kube::provider::bind;
use kcp_kube::testing::{TestKcp, TestWorkspace, process};
use kcp_kube::{Full, Patch, Workspace};
use serde_json::{Value, json};
use std::path::Path;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

on_both_servers!(serves_tenants_on_all_shards);

const DATABASES: &str = "databases.example.io";

struct Program {
    child: Child,
    address: String,
}

impl Program {
    fn start(kubeconfig: &Path) -> Self {
        let address = format!("127.0.0.1:{}", process::free_port().unwrap());
        let mut command = Command::new(example("database"));
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .args(["--listen", &address]);
        let child = command.kill_on_drop(true).spawn().unwrap();
        Self { child, address }
    }

    /// The body, if the answer is 200.
    async fn get(&self, path: &str) -> Option<String> {
        let mut stream = tokio::net::TcpStream::connect(&self.address).await.ok()?;
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        head.starts_with("HTTP/1.0 200").then(|| body.to_owned())
    }

    async fn ready(&self) {
        eventually("/readyz", async || self.get("/readyz").await).await;
    }

    async fn terminate(mut self) {
        let pid = self.child.id().unwrap().to_string();
        assert!(
            Command::new("kill")
                .args(["-TERM", &pid])
                .status()
                .await
                .unwrap()
                .success()
        );
        let ended = tokio::time::timeout(DEADLINE, self.child.wait()).await;
        assert_eq!(ended.unwrap().unwrap().code(), Some(0));
    }
}

async fn order(tenant: &Workspace, name: &str, size: Value) {
    let database = json!({"apiVersion": "example.io/v1", "kind": "Database",
        "metadata": {"namespace": "default", "name": name}, "spec": {"size": size}});
    tenant.create(DATABASES, &database).await.unwrap();
}

async fn read(tenant: &Workspace, resource: &str, name: &str) -> Option<Full<Value>> {
    tenant
        .get(resource, Some("default"), name)
        .await
        .unwrap()
        .found()
}

/// The database, once it is ready and its Secret has `size`.
async fn provisioned(tenant: &Workspace, size: &str) -> Full<Value> {
    let wait = |resource| {
        tenant
            .wait(DEADLINE)
            .object(resource, Some("default"), "orders")
    };
    let has_size = |it: &Full<Value>| it["data"]["size"] == BASE64_STANDARD.encode(size);
    let secret = wait("secrets").until(has_size).await.unwrap();
    let database = wait(DATABASES).condition("Ready").await.unwrap();
    let owner = secret.object().owners().next().unwrap();
    assert_eq!(
        (owner.kind(), owner.uid(), owner.is_controller()),
        ("Database", database.object().uid(), true)
    );
    assert!(database.object().has_finalizer("example.io/database"));
    let condition = &database["status"]["conditions"][0];
    assert_eq!(
        condition["observedGeneration"],
        database["metadata"]["generation"]
    );
    let message = format!("The size is {size}.");
    eventually("the Event", async || {
        let events = tenant.list("events").await.unwrap();
        events
            .into_iter()
            .find(|it| it["message"] == message && it["involvedObject"]["uid"] == owner.uid())
    })
    .await;
    database
}

async fn serve_tenants(kcp: &TestKcp, provider: &TestWorkspace, kubeconfig: &Path) {
    let program = Program::start(kubeconfig);
    program.ready().await;
    let (near, far) = tokio::join!(kcp.create_workspace_on(0), kcp.create_workspace_on(1));
    let tenants = [near.unwrap(), far.unwrap()];
    let mut databases = Vec::new();
    for tenant in &tenants {
        let (client, tenant) = (tenant.client(), tenant.workspace());
        bind(tenant, provider.path(), "databases")
            .accept_all_claims()
            .await
            .unwrap();
        order(tenant, "orders", json!(3)).await;
        let first = provisioned(tenant, "3").await;
        let resize = Patch::merge("v1", json!({"spec": {"size": "5Gi"}}));
        client.patch(&first, resize).await.unwrap();
        let resized = provisioned(tenant, "5Gi").await;
        let since = |it: &Value| it["status"]["conditions"][0]["lastTransitionTime"].clone();
        assert_eq!(since(&first), since(&resized));

        let secret = read(tenant, "secrets", "orders").await.unwrap();
        client.delete(&secret).await.unwrap();
        databases.push(provisioned(tenant, "5Gi").await);
    }
    assert_eq!(program.get("/livez").await.as_deref(), Some("running"));
    let metrics = program.get("/metrics").await.unwrap();
    assert!(
        metrics.contains(r#"kcp_kube_reconciles_total{controller="databases",result="success"}"#)
    );
    program.terminate().await;

    // A tenant's own Secret is neither overwritten nor deleted, and a restart rewrites nothing.
    let program = Program::start(kubeconfig);
    for (tenant, database) in tenants.iter().zip(databases) {
        let (client, tenant) = (tenant.client(), tenant.workspace());
        let own = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": "own"}});
        tenant.create("secrets", &own).await.unwrap();
        order(tenant, "own", json!(1)).await;
        let wait = |name| {
            tenant
                .wait(DEADLINE)
                .object(DATABASES, Some("default"), name)
        };
        let refused = wait("own").condition_is("Ready", false).await.unwrap();
        let now = read(tenant, DATABASES, "orders").await.unwrap();
        assert_eq!(
            now.object().resource_version(),
            database.object().resource_version()
        );

        for (name, database) in [("own", refused), ("orders", database)] {
            client.delete(&database).await.unwrap();
            wait(name).deleted().await.unwrap();
        }
        assert!(read(tenant, "secrets", "orders").await.is_none());
        assert!(read(tenant, "secrets", "own").await.unwrap()["data"].is_null());
    }
    program.terminate().await;
}

async fn serves_tenants_on_all_shards(kcp: TestKcp) {
    let provider = kcp.create_workspace().await.unwrap();
    serve_tenants(&kcp, &provider, provider.kubeconfig()).await;
}

/// The embedded server has no RBAC.
mod needs_only_the_rights_that_it_prints {
    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn kcp() {
        let Some(kcp) = real_test_kcp().await else {
            return;
        };
        let provider = kcp.create_workspace().await.unwrap();
        let printed = Command::new(example("database"))
            .arg("--print-rbac")
            .output()
            .await
            .unwrap();
        let yaml = String::from_utf8(printed.stdout).unwrap();
        let file = service_account(&provider, &yaml, "database").await;
        let account = kcp_kube::Client::from_kubeconfig(&file)
            .await
            .unwrap()
            .own_workspace()
            .unwrap();
        eventually("the role to take effect", async || {
            account
                .get("apiexports.apis.kcp.io", None, "databases")
                .await
                .ok()
        })
        .await;
        let denied = account.list("secrets").await.unwrap_err();
        assert_eq!(denied.kind(), kcp_kube::ErrorKind::Forbidden);

        serve_tenants(&kcp, &provider, file.path()).await;
    }
}

#[tokio::test]
async fn the_demo_runs_to_its_end() {
    let output = Command::new(example("database"))
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(DEADLINE, output)
        .await
        .unwrap()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(
        text.contains("the size 5Gi") && text.contains("are gone"),
        "{text}"
    );
}
