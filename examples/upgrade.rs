//! Takes an export from v1 to v2 in all its consumers, on the embedded kcp.

use kcp_kube::testing::{Crd, ExportSpec, Kcp};
use kcp_kube::versions::{Definition, Versions};
use serde_json::{Value, json};

fn schema(fields: &[&str]) -> Value {
    let fields = fields
        .iter()
        .map(|field| (*field, json!({"type": "integer"})));
    let spec = json!({"type": "object", "properties": Value::from_iter(fields)});
    json!({"type": "object", "properties": {"spec": spec}})
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let kcp = Kcp::start_strict().await?;
    let provider = kcp.create_workspace("provider")?;
    let publish = |crd: &Crd| provider.export(ExportSpec::new("widgets").resource(crd));
    let v1 = Crd::new("example.io", "widgets", "Widget").schema("v1", schema(&["size"]));
    let export = publish(&v1)?;
    for name in ["red", "green", "blue"] {
        let tenant = kcp.create_workspace(name)?;
        tenant.bind(&export)?;
        tenant.create(json!({
            "apiVersion": "example.io/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 3},
        }))?;
    }
    let widgets = Versions::new(&kcp.client()?, "widgets.example.io")?;
    let with_v2 = |fields| {
        v1.clone()
            .versions(["v1", "v2"])
            .storage("v2")
            .schema("v2", schema(fields))
    };

    println!("1. Check a v2 that renames size to replicas:");
    let renamed = Definition::new(&with_v2(&["replicas"]).to_json())?;
    for field in widgets.check(&renamed).await?.pruned() {
        println!("   {field}");
    }
    let v2 = with_v2(&["size", "replicas"]);
    let check = widgets.check(&Definition::new(&v2.to_json())?).await?;
    println!("2. Check one that keeps size. Safe: {}", check.is_safe());

    publish(&v2)?;
    let census = widgets.census().await?;
    println!("3. Switch to it. Stored: {:?}", census.stored());
    println!("   v1 has {} blockers", census.blockers("v1").len());

    let report = widgets.migration().trim().run(|_| {}).await?;
    let census = widgets.census().await?;
    println!(
        "4. Migrate {} objects and trim. Stored: {:?}",
        report.migrated(),
        census.stored()
    );
    anyhow::ensure!(report.is_verified() && census.blockers("v1").is_empty());

    let only_v2 = v2.versions(["v2"]);
    let check = widgets.check(&Definition::new(&only_v2.to_json())?).await?;
    anyhow::ensure!(check.is_safe());
    publish(&only_v2)?;
    let widget = kcp.workspace("root:red")?.get("widgets.example.io", "a")?;
    println!(
        "5. v1 is dropped. A widget is now {} with {}",
        widget["apiVersion"], widget["spec"]
    );
    Ok(())
}
