//! Routing and writes, on the embedded server and on real ones.

mod absence;
mod discovery;
mod exports;
mod fairness;
mod guards;
mod kinds;
mod lifecycle;
mod metadata;
mod outages;
mod outcomes;
mod retries;
mod routing;
mod scene;
mod sources;
mod spans;
mod storage;
