//! CPU time and heap of one piece of work.

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};

/// Work that takes longer is stuck.
const PATIENCE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Cost {
    /// User and system time of the process.
    pub(crate) cpu_seconds: f64,
    /// By how many bytes the live heap has grown, at the end and at most.
    pub(crate) grown: f64,
    pub(crate) peak: f64,
    /// The most that the process has had resident so far, in bytes; 0 outside Linux.
    pub(crate) resident: f64,
    /// The median time from the start of a write to its event, in seconds.
    pub(crate) delay: f64,
}

/// The heap is counted per thread, so all tasks run on the one that measures.
pub(crate) fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

pub(crate) fn of(runtime: &Runtime, work: impl Future<Output = Result<()>>) -> Result<Cost> {
    let (mut result, start) = (None, ProcessTime::now());
    let heap = allocation_counter::measure(|| {
        result = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.ok() });
    });
    let cpu_seconds = start.elapsed().as_secs_f64();
    result.context("the run is stuck")??;
    Ok(Cost {
        cpu_seconds,
        grown: heap.bytes_current as f64,
        peak: heap.bytes_max as f64,
        resident: peak_resident().unwrap_or_default(),
        delay: 0.0,
    })
}

fn peak_resident() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
