//! A selector means the same after it has been printed for the server.
#![no_main]

use kcp_kube::{Selector, internals::field_selector};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
    }
    if let Ok(printed) = field_selector(text) {
        assert_eq!(field_selector(&printed).unwrap(), printed);
    }
});
