//! Measures this crate beside kube-rs and client-go, and prints a table. `docs/performance.md` explains it.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/support/mod.rs"]
mod support;

mod bulk;
mod contender;
mod controllers;
mod cost;
mod floor;
mod go;
mod informers;
mod job;
mod ours;
mod peer;
mod process;
mod real;
mod real_floor;
mod routes;
mod sockets;
mod table;
mod whole;
mod widget;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use common::workload::Workload;

#[derive(Parser)]
struct Options {
    /// Objects in the workload; there is a workspace for every 100.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(200..))]
    objects: u32,
    /// Runs of each measurement, of which the median counts.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// One small round, which shows only that the benchmark works.
    #[arg(long, conflicts_with_all = ["objects", "rounds"])]
    tiny: bool,
    /// Measures only these parts.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "whole,informers,controllers,sockets,routes,bulk,kcp"
    )]
    only: Vec<Part>,

    /// Cargo passes this, unless it runs the benchmark as a test.
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    serve: Option<String>,
    #[arg(long, hide = true)]
    measure: Option<String>,
    #[arg(long, hide = true)]
    follow: Option<String>,
    #[arg(long, hide = true)]
    limited: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Whole,
    Informers,
    Controllers,
    Sockets,
    Kcp,
    Routes,
    Bulk,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(workload) = &options.serve {
        return cost::runtime()?.block_on(process::serve(serde_json::from_str(workload)?));
    }
    if let Some(job) = &options.measure {
        println!(
            "{}",
            process::json(&serde_json::from_str::<job::Job>(job)?.run()?)
        );
        return Ok(());
    }
    if let Some(job) = &options.follow {
        return serde_json::from_str::<real::Job>(job)?.run();
    }
    if let Some(job) = &options.limited {
        return cost::runtime()?.block_on(serde_json::from_str::<sockets::Job>(job)?.run());
    }

    let tiny = options.tiny || !options.bench;
    let (objects, rounds) = if tiny {
        (500, 1)
    } else {
        (options.objects as usize, options.rounds as usize)
    };
    let workload = Workload {
        objects,
        workspaces: objects / 100,
        events: 2 * objects,
        churn: 10 * objects,
        hostile: false,
        distinct: false,
    };
    let go = go::ClientGo::build()?;
    let mut rows = Vec::new();
    for part in options.only {
        rows.extend(match part {
            Part::Whole => whole::rows(workload, rounds, go.as_ref())?,
            Part::Informers => informers::rows(workload, rounds, go.as_ref())?,
            Part::Controllers => vec![whole::controller_row(workload, rounds)?],
            Part::Sockets => vec![sockets::row(objects / 100)?],
            Part::Kcp => real::rows(workload, rounds, go.as_ref())?,
            Part::Routes => routes::rows(workload, rounds)?,
            Part::Bulk => bulk::rows(objects / 100, rounds)?,
        });
    }

    let Workload {
        workspaces, events, ..
    } = workload;
    println!(
        "{objects} objects in {workspaces} workspaces, {events} events; medians of {rounds} runs; {}.\n",
        hardware()
    );
    println!("{}", table::HEAD);
    rows.iter().for_each(|row| println!("{row}"));
    Ok(())
}

fn hardware() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!(
        "{cores} cores of {}",
        model.map_or(std::env::consts::ARCH, |(_, model)| model)
    )
}
