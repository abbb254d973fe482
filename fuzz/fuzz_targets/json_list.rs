#![no_main]

use kcp_kube_fuzz::{JSON, check_list};

libfuzzer_sys::fuzz_target!(|body: &[u8]| check_list(JSON, body));
