//! A provider of `databases.example.io`. Without arguments it runs a demo on the embedded kcp.

mod demo;

use clap::Parser;
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Condition};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kcp_kube::controller::{Action, Controller, Failure, Finalize, Manager, Recorder, Request};
use kcp_kube::{BoxError, Client, Full, Outcome, controller::finalizer, provider::Export};
use serde::{Deserialize, Serialize};
use std::{net::SocketAddr, path::PathBuf, sync::Arc};

#[derive(kube::CustomResource, Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
#[kube(group = "example.io", version = "v1", kind = "Database")]
#[kube(namespaced, status = "DatabaseStatus")]
struct DatabaseSpec {
    size: Quantity,
}

#[derive(Clone, Debug, Deserialize, Serialize, schemars::JsonSchema)]
struct DatabaseStatus {
    conditions: Option<Vec<Condition>>,
}

#[derive(Parser)]
struct Args {
    /// A kubeconfig for the provider's workspace.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to answer /readyz, /livez and /metrics.
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Print a service account with the rights that this program needs, and exit.
    #[arg(long)]
    print_rbac: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    tracing_subscriber::fmt().init();
    let verbs = ["get", "list", "watch", "create", "update", "delete"];
    let export = Export::new("databases").resource::<Database>();
    let export = export.claim("secrets", &verbs);
    let export = export.claim("events", Recorder::VERBS);
    if args.print_rbac {
        let rbac = export.rbac("default", "database").publish();
        print!("{}", rbac.manifests()?);
        return Ok(());
    }
    let serve = async |client: Client| {
        let published = export.publish(&client.own_workspace()?).await?;
        let service = Manager::new().serve(published.consumers());
        let service = service.controller("databases", |client| {
            let databases = client.informer_for::<Database>().drop_managed_fields();
            Ok(Controller::new(databases.start()?)
                .owns(client.informer("secrets").start()?)
                .run_with(reconcile, Recorder::new(&client, "database")))
        });
        Ok(service.listen(args.listen).await?)
    };
    match &args.kubeconfig {
        Some(file) => serve(Client::from_kubeconfig(file).await?).await,
        None => demo::play(serve).await,
    }
}

async fn reconcile(req: Request<Full<Database>>, events: Arc<Recorder>) -> Result<Action, Failure> {
    let Some(database) = req.object() else {
        return Ok(Action::await_change());
    };
    let (client, workspace, size) = (req.client(), req.workspace()?, &database.spec.size.0);
    let (namespace, name) = (req.key().namespace(), req.key().name());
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
            data.insert("size".into(), ByteString(size.clone().into()));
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
