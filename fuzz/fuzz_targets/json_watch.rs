#![no_main]

use kcp_kube_fuzz::{JSON, check_watch};

libfuzzer_sys::fuzz_target!(|body: &[u8]| check_watch(JSON, body));
