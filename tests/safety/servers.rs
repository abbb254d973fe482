//! Certificates, server names and proxies.

use crate::network::{Authority, proxy, relay, self_signed, socks_proxy};
use crate::setup::{Setup, TOKEN, credential, read, read_at, yaml};
use crate::support::example;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

fn trusting(url: &str, pem: &str) -> String {
    let data = BASE64_STANDARD.encode(pem);
    format!("server: {url}\n    certificate-authority-data: {data}")
}

fn with_token(cluster: &str) -> String {
    yaml(cluster, &format!("token: {TOKEN}"))
}

#[tokio::test]
async fn a_certificate_authority_as_kubectl_reads_it() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let url = ca.serve(&ca.issue("127.0.0.1"), &setup.kcp.url()).await.url;
    setup.file("ca.crt", ca.pem());
    let data = BASE64_STANDARD.encode(ca.pem());
    let (head, tail) = data.split_at(64);
    let mut failures = Vec::new();
    for trust in [
        "certificate-authority-data: ''\n    certificate-authority: ca.crt".to_owned(),
        format!("certificate-authority-data: |\n      {head}\n      {tail}"),
        "certificate-authority: ca.crt\n    tls-server-name: ''\n    proxy-url: ''".to_owned(),
        "certificate-authority: ''\n    insecure-skip-tls-verify: true".to_owned(),
    ] {
        let kubeconfig = with_token(&format!("server: {url}\n    {trust}"));
        failures.extend(setup.attempt(kubeconfig).await.err());
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[tokio::test]
async fn a_servers_own_certificate_as_the_authority() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    for identity in [ca.issue("127.0.0.1"), self_signed("127.0.0.1")] {
        let url = ca.serve(&identity, &setup.kcp.url()).await.url;
        let cluster = trusting(&url, &identity.certificate);
        setup.attempt(with_token(&cluster)).await.unwrap();

        let proxy = proxy().await;
        let cluster = format!("{cluster}\n    proxy-url: {}", proxy.url);
        setup.attempt(with_token(&cluster)).await.unwrap();
        assert!(!proxy.seen.lock().is_empty());
    }
}

#[tokio::test]
async fn a_certificate_that_does_not_fit_is_refused_with_advice() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let (own, other) = (ca.issue("127.0.0.1"), ca.issue("127.0.0.1"));
    let (misnamed, expired) = (ca.issue("kcp.invalid"), ca.issue_until("127.0.0.1", 2001));
    for (identity, trusted, cause) in [
        (&own, &other.certificate, "certificate-authority"),
        (&misnamed, &ca.pem(), "tls-server-name"),
        (&misnamed, &misnamed.certificate, "certificate-authority"),
        (&expired, &expired.certificate, "expired"),
        (&own, &own.key, "holds no PEM certificate"),
    ] {
        let url = ca.serve(identity, &setup.kcp.url()).await.url;
        let error = setup.failure(with_token(&trusting(&url, trusted))).await;
        assert!(error.to_string().contains(cause), "{cause} in {error}");
    }
    assert!(setup.kcp.requests().is_empty());
}

#[tokio::test]
async fn the_server_name_is_that_of_the_kubeconfigs_server_alone() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let home = ca.serve(&ca.issue("kcp.invalid"), &setup.kcp.url()).await;
    let other = ca.serve(&ca.issue("127.0.0.1"), &setup.kcp.url()).await;
    let cluster = trusting(&home.url, &ca.pem()) + "\n    tls-server-name: kcp.invalid";
    let client = setup.client(with_token(&cluster)).await.unwrap();
    read(&client).await.unwrap();
    read_at(&client, &other.url).await.unwrap();
}

#[tokio::test]
async fn the_proxy_is_that_of_the_kubeconfigs_server_alone() {
    let setup = Setup::new().await;
    for proxy in [proxy().await, socks_proxy().await] {
        let cluster = format!("server: {}\n    proxy-url: {}", setup.kcp.url(), proxy.url);
        let client = setup.client(with_token(&cluster)).await.unwrap();
        read(&client).await.unwrap();
        read_at(&client, &relay(&setup.kcp.url()).await)
            .await
            .unwrap();
        let mut targets = proxy.seen.lock().clone();
        targets.dedup();
        assert_eq!(targets, [setup.kcp.url()]);
    }
}

#[tokio::test]
async fn an_authoritys_file_may_be_gone_after_loading() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let url = ca.serve(&ca.issue("127.0.0.1"), &setup.kcp.url()).await.url;
    let file = setup.file("ca.crt", ca.pem());
    let cluster = format!("server: {url}\n    certificate-authority: ca.crt");
    let client = setup.client(with_token(&cluster)).await.unwrap();
    std::fs::remove_file(file).unwrap();
    read(&client).await.unwrap();
}

/// In a process of its own, for the environment.
#[tokio::test]
async fn the_environment_neither_proxies_loopback_nor_overrules_the_kubeconfig() {
    let (setup, proxy) = (Setup::new().await, proxy().await);
    let direct = format!("server: {}", setup.kcp.url());
    let proxied = format!("{direct}\n    proxy-url: {}", proxy.url);
    for (cluster, no_proxy, is_proxied) in [(direct, "", false), (proxied, "127.0.0.1", true)] {
        let output = tokio::process::Command::new(example("sweep"))
            .args(["list", "namespaces"])
            .env_clear()
            .env("KUBECONFIG", setup.file("config", with_token(&cluster)))
            .envs([("HTTPS_PROXY", &proxy.url), ("HTTP_PROXY", &proxy.url)])
            .env("NO_PROXY", no_proxy)
            .output();
        let output = output.await.unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(!proxy.seen.lock().is_empty(), is_proxied);
    }
}

#[tokio::test]
async fn a_rotated_client_certificate() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let front = ca.serve(&ca.issue("127.0.0.1"), &setup.kcp.url()).await;
    let user = format!("token: {TOKEN}, client-certificate: tls.crt, client-key: tls.key");
    let kubeconfig = yaml(&trusting(&front.url, &ca.pem()), &user);
    let client = setup.client(kubeconfig).await.unwrap();
    for identity in [ca.issue("first"), ca.issue("second")] {
        setup.file("tls.crt", &identity.certificate);
        setup.file("tls.key", &identity.key);
        read(&client).await.unwrap();
        assert!(front.seen.lock().last() == Some(&identity.der().to_vec()));
    }
}

#[tokio::test]
async fn an_exec_plugin_gives_a_certificate_and_a_token() {
    let (setup, ca) = (Setup::new().await, Authority::new());
    let front = ca.serve(&ca.issue("127.0.0.1"), &setup.kcp.url()).await;
    let identity = ca.issue("me");
    let (certificate, key) = (json!(identity.certificate), json!(identity.key));
    let user = setup.plugin(&credential(&format!(
        r#""token": "{TOKEN}", "clientCertificateData": {certificate}, "clientKeyData": {key}"#
    )));
    let kubeconfig = yaml(&trusting(&front.url, &ca.pem()), &user);
    setup.attempt(kubeconfig).await.unwrap();
    assert!(front.seen.lock().last() == Some(&identity.der().to_vec()));
    assert_eq!(setup.plugin_runs(), 1);
}
