//! Child processes and directories that go away with the test process, however it ends.
//!
//! Each is owned by a shell that reads from a pipe. The pipe closes when we drop it, and also
//! when we are killed.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use tempfile::TempDir;

const SUPERVISOR: &str = r#"
    exec 3<&0
    "$@" 3<&- &
    child=$!
    { read -r _ <&3; kill -KILL $child; } &
    reader=$!
    wait $child
    kill $reader 2>/dev/null
    wait
"#;

// The pause lets the servers die first, or they might write into what is being removed.
const JANITOR: &str = r#"read -r _; sleep 1; rm -rf -- "$1" || { sleep 10; rm -rf -- "$1"; }"#;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).stdin(Stdio::piped());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C goes to our whole process group, and the shell has to survive it to clean up.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

/// A new directory that only this user can enter.
pub fn scratch() -> io::Result<TempDir> {
    static ROOT: Mutex<Option<(PathBuf, Child)>> = Mutex::new(None);
    let mut root = ROOT.lock();
    if let Some((path, _janitor)) = &*root {
        return TempDir::new_in(path);
    }
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let dir = builder.prefix("kcp-kube-test-").tempdir()?;
    let janitor = shell(JANITOR).arg(dir.path()).spawn()?;
    TempDir::new_in(&root.insert((dir.keep(), janitor)).0)
}

/// A loopback port that is free now. It lies below the range that the system hands out by
/// itself, so that it is still free when its server starts, or starts again.
pub fn free_port() -> io::Result<u16> {
    let mut random = fastrand::Rng::new();
    (0..1000)
        .map(|_| random.u16(12_000..32_000))
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .ok_or_else(|| io::Error::other("no loopback port is free"))
}

/// The file `name` in the first directory of `PATH` that has it.
pub fn on_path(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

/// A running program. Dropping it kills the program and waits until it is gone.
pub struct Process {
    supervisor: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program` in `dir`, which also gets its output.
    pub fn spawn(program: &Path, args: &[String], dir: &Path) -> io::Result<Self> {
        let log = dir.join("log");
        let output = File::create(&log)?;
        let supervisor = shell(SUPERVISOR)
            .arg(std::path::absolute(program)?)
            .args(args)
            .current_dir(dir)
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        Ok(Self { supervisor, log })
    }

    /// Whether the program has ended.
    pub fn has_exited(&mut self) -> bool {
        !matches!(self.supervisor.try_wait(), Ok(None))
    }

    /// The end of its output.
    pub fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(15)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes the pipe first.
        let _ = self.supervisor.wait();
    }
}
