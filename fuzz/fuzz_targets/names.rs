//! No name that is accepted can leave its segment of a URL.
#![no_main]

use kcp_kube::{ClusterName, Resource, internals};

fn check_segment(segment: &str) {
    assert!(!matches!(segment, "" | "." | ".."));
    assert!(
        segment
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && !b"/\\?#*".contains(&byte))
    );
    assert!(!segment.to_ascii_lowercase().contains("%2f"));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(cluster) = text.parse::<ClusterName>() {
        check_segment(cluster.as_str());
    }
    if let Ok(resource) = text.parse::<Resource>() {
        check_segment(&resource.to_string());
        assert_eq!(resource.to_string().parse::<Resource>().unwrap(), resource);
    }
    if let Ok(segment) = internals::path_segment(text) {
        check_segment(&segment);
    }
    if let Ok((endpoint, cluster)) = internals::endpoint(text) {
        let url = endpoint.url();
        assert!(!url.contains(['?', '#']));
        let mut path = url.split('/').skip(3);
        assert!(!path.any(|segment| matches!(segment, "." | "..")));
        cluster.inspect(|cluster| check_segment(cluster.as_str()));
    }
});
