//! Kubeconfigs as people have them. Each works, or names the cause.

use crate::setup::{Setup, TOKEN, credential, read, yaml};
use crate::support::{Bare, example};
use base64::prelude::{BASE64_STANDARD, Engine};
use kcp_kube::{Client, ErrorKind};
use serde_json::Value;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

async fn sees_all_workspaces(client: Client) {
    read(&client).await.unwrap();
    let informer = client.informer("namespaces").start().unwrap();
    informer.synced().await.unwrap();
    assert!(informer.store().clusters().len() >= 2);
}

#[tokio::test]
async fn spellings_that_work() {
    let setup = Setup::new().await;
    let (plain, url) = (setup.yaml(&format!("token: {TOKEN}")), setup.kcp.url());
    let urls = [
        "/",
        "/clusters/root",
        "/clusters/root:team/",
        "/clusters/root%3Ateam",
        "/clusters/*",
    ];
    let texts = urls.map(|tail| plain.replace(&url, &format!("{url}{tail}")));
    let others = [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{plain}"),
        format!("# mine\n---\n{plain}preferences: {{}}\n"),
    ];
    for bytes in texts
        .into_iter()
        .chain(others)
        .map(String::into_bytes)
        .chain([utf16(&plain)])
    {
        sees_all_workspaces(setup.client(bytes).await.unwrap()).await;
    }
}

#[tokio::test]
async fn a_path_prefix_is_kept() {
    let setup = Setup::new().await;
    let server = format!(
        "server: {}/k8s/clusters/c-1/clusters/root:team",
        setup.kcp.url()
    );
    let client = setup
        .client(yaml(&server, &format!("token: {TOKEN}")))
        .await
        .unwrap();
    // The embedded server has no prefix, so only what was asked counts.
    drop(client.workspace("root").unwrap().groups().await);
    assert_eq!(
        setup.kcp.requests()[0].path,
        "/k8s/clusters/c-1/clusters/root/apis"
    );
}

/// In kcp's own, only the context `shard-base` has the rights for a wildcard.
#[tokio::test]
async fn an_admin_kubeconfig() {
    let setup = Setup::new().await;
    let root = setup.kcp.root().provider_config().auth_info;
    let (root, url) = (serde_json::to_string(&root).unwrap(), setup.kcp.url());
    let text = format!(
        "current-context: root
clusters:
- {{name: base, cluster: {{server: '{url}'}}}}
- {{name: root, cluster: {{server: '{url}/clusters/root'}}}}
contexts:
- {{name: root, context: {{cluster: root, user: kcp-admin}}}}
- {{name: shard-base, context: {{cluster: base, user: shard-admin}}}}
users:
- {{name: kcp-admin, user: {root}}}
- {{name: shard-admin, user: {{token: {TOKEN}}}}}
"
    );
    let path = setup.file("admin.kubeconfig", text);
    let client = Client::from_kubeconfig(&path).await.unwrap();
    let error = client
        .informer("namespaces")
        .start()
        .unwrap()
        .synced()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("shard-base"), "{error}");
    sees_all_workspaces(
        Client::builder()
            .context("shard-base")
            .kubeconfig(path)
            .await
            .unwrap(),
    )
    .await;
}

/// In a process of its own, for the environment.
#[tokio::test]
async fn several_files_in_the_variable() {
    let setup = Setup::new().await;
    let whole = setup.yaml(&format!("token: {TOKEN}"));
    let (servers, users) = whole.split_at(whole.find("users:").unwrap());
    let first = setup.file(
        "users",
        format!("current-context: \"\"\nclusters: null\n{users}"),
    );
    let outvoted = setup.file("outvoted", setup.yaml("token: wrong"));
    let paths = [
        first.with_extension("missing"),
        setup.file("empty", ""),
        first,
        "".into(),
        setup.file("servers", servers),
        outvoted,
    ];
    let mut sweep = tokio::process::Command::new(example("sweep"));
    sweep.args(["list", "namespaces"]).env_clear();
    let output = sweep
        .env("KUBECONFIG", std::env::join_paths(paths).unwrap())
        .output()
        .await
        .unwrap();
    assert!(
        output.status.success() && !output.stdout.is_empty(),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_relative_certificate_path() {
    let Some(bare) = Bare::shared().await else {
        return;
    };
    let setup = Setup::new().await;
    let given: Value =
        serde_json::from_slice(&std::fs::read(bare.space().kubeconfig()).unwrap()).unwrap();
    let field = |pointer| given.pointer(pointer).unwrap().as_str().unwrap();
    let pem = BASE64_STANDARD.decode(field("/clusters/0/cluster/certificate-authority-data"));
    setup.file("ca.crt", pem.unwrap());
    let server = format!(
        "server: {}\n    certificate-authority: ca.crt",
        field("/clusters/0/cluster/server")
    );
    let client = setup
        .client(yaml(
            &server,
            &format!("token: {}", field("/users/0/user/token")),
        ))
        .await;
    let groups = client
        .unwrap()
        .own_workspace()
        .unwrap()
        .groups()
        .await
        .unwrap();
    assert!(groups.contains(&"apps".to_owned()));
}

#[tokio::test]
async fn a_rotated_token_file() {
    let setup = Setup::new().await;
    setup.file("token", format!("{TOKEN}\n"));
    let client = setup.client(setup.yaml("tokenFile: token")).await.unwrap();
    read(&client).await.unwrap();

    setup.kcp.root_shard().require_token("second");
    assert_eq!(
        read(&client).await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    setup.file("token", "second\r\n");
    read(&client).await.unwrap();
    let plain = client.workspace("root").unwrap().kube_client().unwrap();
    plain.list_api_groups().await.unwrap();
}

#[tokio::test]
async fn whatever_else_kubectl_accepts() {
    let setup = Setup::new().await;
    setup.file("token", TOKEN);
    let (token, url) = (format!("token: {TOKEN}"), setup.kcp.url());
    let plain = setup.yaml(&token);
    let unused = |list: &str, entry: &str| plain.replace(list, &format!("{list}\n- {entry}"));
    let plugin = setup.plugin(&credential(&format!(
        r#""token": "{TOKEN}", "clientCertificateData": "", "clientKeyData": """#
    )));
    let oidc = "auth-provider: {name: oidc, config: {id-token: outdated}}";
    let mut failures = Vec::new();
    for kubeconfig in [
        unused("contexts:", "{name: old, context: {namespace: n}}"),
        unused("contexts:", "{context: null}"),
        unused("users:", "null"),
        format!("{plain}---\nnotes: [\n"),
        unused(
            "users:",
            "{name: old, user: {auth-provider: {name: gcp, config: null}}}",
        ),
        unused(
            "users:",
            "{name: old, user: {exec: {interactiveMode: Sometimes}}}",
        ),
        unused(
            "clusters:",
            "{name: old, cluster: {extensions: [{name: x}]}}",
        ),
        format!("current-context: earlier\n{plain}"),
        plain.replace(&url, &format!("{url}/clusters/root?timeout=5s")),
        setup.yaml("token: outdated, tokenFile: token"),
        setup.yaml("token: '', tokenFile: token"),
        setup.yaml(&format!("{token}, tokenFile: missing")),
        setup.yaml(&format!(
            "{token}, tokenFile: '', username: '', password: ''"
        )),
        setup.yaml(&format!(
            "{token}, client-certificate: '', client-key-data: ''"
        )),
        setup.yaml(&format!("{token}, client-key: unused.key")),
        setup.yaml(&format!("{token}, {oidc}")),
        setup.yaml(&oidc.replace("outdated", TOKEN)),
        setup.yaml(&format!("{token}, exec: {{command: ./no-plugin}}")),
        setup.yaml(&format!("token: '', {plugin}")),
        setup.yaml(&plugin.replace("Never", "'', env: null, provideClusterInfo: null")),
    ] {
        let failure = setup.attempt(&kubeconfig).await.err();
        failures.extend(failure.map(|error| format!("{error}\n{kubeconfig}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn each_fault_is_named() {
    let setup = Setup::new().await;
    let plain = setup.yaml(&format!("token: {TOKEN}"));
    let cut = utf16(&plain)[..21].to_vec();
    assert!(
        setup
            .failure(cut)
            .await
            .to_string()
            .contains("not valid text")
    );
    for (kubeconfig, cause) in [
        (String::new(), "no clusters"),
        (plain.replace("kind: Config", "kind: [Config"), "at line"),
        (
            plain.replace("current-context: here", "current-context: \"\""),
            "no current-context",
        ),
        (
            plain.replace("current-context: here", "current-context: there"),
            r#"no context named "there""#,
        ),
        (
            plain.replace("cluster: kcp,", "cluster: old,"),
            r#"no cluster named "old""#,
        ),
        (
            plain.replace("user: me", "user: you"),
            r#"no user named "you""#,
        ),
        (plain.replace("http://", ""), "must start with https://"),
        (
            plain.replace("server:", "certificate-authority: no.crt\n    server:"),
            "no.crt",
        ),
        (setup.yaml(r#"token: "a\n""#), "line break"),
        (setup.yaml("tokenFile: no-token"), "no-token"),
        (setup.yaml("exec: {command: ./no-plugin}"), "no-plugin"),
        (setup.yaml(&setup.plugin("exit 3")), "exit status: 3"),
        (
            setup.yaml("exec: {command: no-plugin, installHint: see the wiki}"),
            "see the wiki",
        ),
        (
            setup.yaml("exec: {command: echo, args: ['{status: {}}']}"),
            "neither a token nor",
        ),
        (plain.replace("cluster: kcp,", ""), "names no cluster"),
    ] {
        let error = setup.failure(kubeconfig).await;
        assert!(error.to_string().contains(cause), "{cause} in {error}");
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    }
}
