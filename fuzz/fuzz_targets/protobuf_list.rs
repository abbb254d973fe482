#![no_main]

use kcp_kube_fuzz::{PROTOBUF, check_list};

libfuzzer_sys::fuzz_target!(|body: &[u8]| check_list(PROTOBUF, body));
