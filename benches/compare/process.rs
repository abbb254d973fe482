//! The server, and each measured run, get a process of their own: this program again.

use crate::{
    common::{
        server::{self, Phase},
        workload::{Encoding, Workload},
    },
    contender::Costs,
    cost::Cost,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    env,
    io::{self, BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
};

pub(crate) fn this_program(flag: &str, job: &impl Serialize) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(flag).arg(serde_json::to_string(job)?);
    command.stdout(Stdio::piped()).stderr(Stdio::inherit());
    Ok(command)
}

/// Does `job` on a fresh heap.
pub(crate) fn measure<T: DeserializeOwned>(job: &impl Serialize) -> Result<T> {
    let output = this_program("--measure", job)?.output()?;
    ensure!(output.status.success(), "a run failed: {}", json(job));
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Runs a program that prints the cost of its sync and then that of the events, which `cause`
/// brings about.
pub(crate) fn follow(mut program: Command, cause: impl FnOnce() -> Result<()>) -> Result<Costs> {
    let mut child = program.stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no stdout")?).lines();
    let mut cost = || -> Result<Cost> {
        let line = lines
            .next()
            .with_context(|| format!("a run failed: {program:?}"))?;
        Ok(serde_json::from_str(&line?)?)
    };
    let costs = cost().and_then(|sync| {
        cause()?;
        Ok(Costs {
            sync,
            then: cost()?,
        })
    });
    _ = child.kill();
    child.wait()?;
    costs
}

pub(crate) fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

/// Where a workload is served.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Remote {
    address: SocketAddr,
    pub(crate) workload: Workload,
}

impl Remote {
    /// The wildcard of a server that answers in `encoding`.
    pub(crate) fn config(&self, encoding: Encoding) -> Result<kube::Config> {
        let url = format!("http://{}/{}/clusters/*", self.address, encoding.name());
        Ok(kube::Config::new(url.parse()?))
    }

    /// Returns how many requests the phase before had.
    pub(crate) fn begin(&self, phase: Phase) -> Result<usize> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.write_all(format!("GET /phase/{phase:?} HTTP/1.0\r\n\r\n").as_bytes())?;
        let reply = io::read_to_string(stream)?;
        Ok(reply.lines().last().context("no reply")?.parse()?)
    }
}

pub(crate) struct Server {
    process: Child,
    pub(crate) remote: Remote,
}

impl Server {
    pub(crate) fn start(workload: Workload) -> Result<Self> {
        let mut process = this_program("--serve", &workload)?
            .stdin(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no stdout")?).read_line(&mut line)?;
        Ok(Self {
            process,
            remote: serde_json::from_str(&line)?,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The server's process. It ends when its input does, so it cannot outlive the benchmark.
pub(crate) async fn serve(workload: Workload) -> Result<()> {
    std::thread::spawn(|| {
        _ = io::stdin().read(&mut [0]);
        std::process::exit(0);
    });
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    println!(
        "{}",
        json(&Remote {
            address: listener.local_addr()?,
            workload
        })
    );
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
    Ok(axum::serve(listener, server::router(workload)).await?)
}
