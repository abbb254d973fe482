//! client-go, by the program in `benches/client-go`.

use anyhow::{Result, ensure};
use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Clone)]
pub(crate) struct ClientGo(PathBuf);

impl ClientGo {
    /// `None`, with a warning, where Go is not installed.
    pub(crate) fn build() -> Result<Option<Self>> {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("client-go");
        let built = Command::new("go")
            .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/client-go"))
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program)
            .status();
        if built
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            eprintln!("Go is not installed, so client-go is left out");
            return Ok(None);
        }
        ensure!(built?.success(), "cannot build benches/client-go");
        Ok(Some(Self(program)))
    }

    /// For [`follow`](crate::process::follow). The caller adds `-server` or `-kubeconfig`.
    pub(crate) fn informer(&self, objects: usize, events: usize) -> Command {
        let mut command = Command::new(&self.0);
        command.args([format!("-objects={objects}"), format!("-events={events}")]);
        command
    }
}
