//! The probes of a program that a test has started.

use super::{polling::eventually, space::Space, wire::local_config};

/// Waits until `path` on this loopback port answers 200.
pub async fn until_probe_passes(port: u16, path: &str) {
    let program = Space::new(local_config(&format!("http://127.0.0.1:{port}"), None));
    eventually(&format!("{path} to pass"), async || {
        let reply = program.try_send("GET", path, &[], String::new()).await;
        reply.is_ok_and(|reply| reply.status == 200).then_some(())
    })
    .await;
}
