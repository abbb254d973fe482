#![no_main]

use kcp_kube_fuzz::{PROTOBUF, check_watch};

libfuzzer_sys::fuzz_target!(|body: &[u8]| check_watch(PROTOBUF, body));
