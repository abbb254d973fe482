//! Finds or installs etcd and the Kubernetes programs.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kcp_kube::testing::process::on_path;

const KUBERNETES: &str = "1.34.3";

/// The path of `etcd`, `kube-apiserver`, `kube-controller-manager` or `kubectl`.
/// `None` means that the test has been reported as skipped, and should return.
pub fn program(name: &str) -> Option<PathBuf> {
    static INSTALLED: LazyLock<Result<PathBuf, String>> =
        LazyLock::new(|| install().map_err(|error| error.to_string()));

    let assets = env::var_os("KUBEBUILDER_ASSETS").map(|dir| Path::new(&dir).join(name));
    let found = assets.filter(|path| path.is_file());
    found
        .or_else(|| on_path(name))
        .or_else(|| match &*INSTALLED {
            Ok(dir) => Some(dir.join(name)),
            Err(why) => {
                skip(&format!(
                    "{name} is not in KUBEBUILDER_ASSETS or PATH, and could not be installed: {why}"
                ));
                None
            }
        })
}

/// Says that the current test does not run. Under CI that is a failure.
pub fn skip(why: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    let under_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
    assert!(!under_ci, "CI is set, so {test} may not be skipped: {why}");
    announce(&format!("*** SKIPPED {test}: {why}"));
}

/// The test runner hides `eprintln!` of passing tests, but not this.
pub(super) fn announce(text: &str) {
    let _ = io::stderr().write_all(format!("\n{text}\n").as_bytes());
}

fn install() -> io::Result<PathBuf> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(cache)?;
    // Several test processes may get here at once.
    let lock = File::create(cache.join("kubernetes.lock"))?;
    lock.lock()?;

    let prefix = cache.join(format!("kubernetes-{KUBERNETES}"));
    let complete = prefix.join("complete");
    if !complete.exists() {
        let installer = on_path("micromamba").or_else(|| on_path("conda"));
        let installer = installer.ok_or(io::Error::other("neither micromamba nor conda exists"))?;
        announce(&format!(
            "Installing etcd and Kubernetes {KUBERNETES} from conda-forge into {}",
            prefix.display()
        ));
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        let output = Command::new(installer)
            .args(["create", "-y", "-q", "--override-channels"])
            .args(["-c", "conda-forge", "-p"])
            .arg(&prefix)
            .arg(format!("kubernetes-server={KUBERNETES}"))
            .arg(format!("kubernetes-client={KUBERNETES}"))
            .arg("etcd")
            .output()?;
        if !output.status.success() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
        }
        File::create(complete)?;
    }
    Ok(prefix.join("bin"))
}
