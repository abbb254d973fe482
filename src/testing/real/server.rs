//! One of kcp's programs, which can be killed and started again.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::http::{Http, Patience};
use super::process::Process;

pub(super) struct Server {
    process: Mutex<Option<Process>>,
    program: PathBuf,
    args: Vec<String>,
    dir: PathBuf,
    /// Its URL, with credentials that may read `/readyz`.
    config: kube::Config,
    // Last, so that the process ends before its files go.
    _home: Arc<TempDir>,
}

impl Server {
    /// Starts `program` in the folder `name` of `home`, without waiting for it.
    pub(super) fn start(
        program: PathBuf,
        mut args: Vec<String>,
        home: &Arc<TempDir>,
        name: &str,
        config: kube::Config,
    ) -> io::Result<Self> {
        let dir = home.path().join(name);
        fs::create_dir(&dir)?;
        args.push(format!("--root-directory={}", dir.join("data").display()));
        Ok(Self {
            process: Mutex::new(Some(Process::spawn(&program, &args, &dir)?)),
            program,
            args,
            dir,
            config,
            _home: home.clone(),
        })
    }

    pub(super) fn kill(&self) {
        self.process.lock().take();
    }

    pub(super) async fn restart(&self) -> io::Result<()> {
        self.kill();
        *self.process.lock() = Some(Process::spawn(&self.program, &self.args, &self.dir)?);
        self.ready().await
    }

    pub(super) async fn ready(&self) -> io::Result<()> {
        let (http, patience) = (Http::new(&self.config)?, Patience::new());
        let program = self.program.display();
        while let Err(error) = http.get("/readyz").await {
            if let Some(words) = self.ending() {
                return Err(io::Error::other(format!("{program} has ended: {words}")));
            }
            patience
                .wait(format!("{program} is not ready: {error}"))
                .await?;
        }
        Ok(())
    }

    /// Its last words, if it has ended.
    fn ending(&self) -> Option<String> {
        match &mut *self.process.lock() {
            Some(process) => process.has_exited().then(|| process.last_words()),
            None => Some("it was killed".into()),
        }
    }
}
