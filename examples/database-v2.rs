//! The releases that follow `database`, as `docs/versions.md` ships them: one that adds v2, where
//! `size` is called `capacity`, and with `--without-v1` one that drops v1.

use clap::Parser;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kcp_kube::controller::{Action, Controller, Failure, Finalize, Manager, Recorder, Request};
use kcp_kube::{BoxError, Client, Full, Outcome, controller::finalizer, provider::Export};
use kube::{CustomResourceExt, core::crd::merge_crds};
use serde::{Deserialize, Serialize};
use std::{net::SocketAddr, path::PathBuf, sync::Arc};
use v2::Database;

mod v1 {
    use super::{DatabaseStatus, Deserialize, Serialize};
    use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "example.io", version = "v1", kind = "Database")]
    #[kube(namespaced, status = "DatabaseStatus")]
    pub(crate) struct DatabaseSpec {
        size: Quantity,
    }
}

mod v2 {
    use super::{DatabaseStatus, Deserialize, Serialize};
    use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

    #[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "example.io", version = "v2", kind = "Database")]
    #[kube(namespaced, status = "DatabaseStatus")]
    pub(crate) struct DatabaseSpec {
        pub(crate) capacity: Option<Quantity>,
        /// Deprecated: use `capacity`.
        pub(crate) size: Option<Quantity>,
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
struct DatabaseStatus {
    conditions: Option<Vec<Condition>>,
}

#[derive(Parser)]
struct Args {
    /// A kubeconfig for the provider's workspace.
    #[arg(long, value_name = "FILE", required_unless_present = "print_manifests")]
    kubeconfig: Option<PathBuf>,
    /// Where to answer /readyz, /livez and /metrics.
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Offer v2 alone.
    #[arg(long)]
    without_v1: bool,
    /// Print the schema and the export, and exit.
    #[arg(long, conflicts_with = "kubeconfig")]
    print_manifests: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    tracing_subscriber::fmt().init();
    let crd = if args.without_v1 {
        Database::crd()
    } else {
        merge_crds(vec![v1::Database::crd(), Database::crd()], "v2")?
    };
    let verbs = ["get", "list", "watch", "create", "update", "delete"];
    let export = Export::new("databases")
        .crd(&crd)
        .claim("secrets", &verbs)
        .claim("events", Recorder::VERBS);
    let Some(kubeconfig) = args.kubeconfig else {
        print!("{}", export.manifests()?);
        return Ok(());
    };
    let client = Client::from_kubeconfig(kubeconfig).await?;
    let published = export.publish(&client.own_workspace()?).await?;
    let service = Manager::new().serve(published.consumers());
    let service = service.controller("databases", |client| {
        let databases = client.informer_for::<Database>().drop_managed_fields();
        Ok(Controller::new(databases.start()?)
            .owns(client.informer("secrets").start()?)
            .run_with(reconcile, Recorder::new(&client, "database")))
    });
    Ok(service.listen(args.listen).await?)
}

async fn reconcile(req: Request<Full<Database>>, events: Arc<Recorder>) -> Result<Action, Failure> {
    let Some(database) = req.object() else {
        return Ok(Action::await_change());
    };
    let (client, workspace, spec) = (req.client(), req.workspace()?, &database.spec);
    let (namespace, name) = (req.key().namespace(), req.key().name());
    // An object that was written at v1 has only `size`.
    let size = spec.capacity.as_ref().or(spec.size.as_ref());
    let size = size.map_or("1Gi", |size| &size.0);
    finalizer(client, "example.io/database", database, async |step| {
        if step == Finalize::Cleanup {
            let secret = workspace.get("secrets", namespace, name).metadata().await?;
            if let Some(secret) = secret.found().filter(|it| it.is_owned_by(database)) {
                client.delete(&secret).await?;
            }
            return Ok(Action::await_change());
        }
        let secret = workspace.create_or_update(namespace, name, |secret: &mut Secret| {
            let data = secret.data.get_or_insert_default();
            data.insert("size".into(), ByteString(size.into()));
            Ok(())
        });
        let written = secret.owner(database).await;
        let (reason, message) = match &written {
            Ok(_) => ("Provisioned", format!("The size is {size}.")),
            Err(error) => ("NoSecret", error.to_string()),
        };
        let ready = client.set_condition(database, "Ready", written.is_ok(), reason, &message);
        ready.await?;
        if written?.outcome() != Outcome::Unchanged {
            events.normal(database, reason, &message).await?;
        }
        Ok(Action::await_change())
    })
    .await
}
