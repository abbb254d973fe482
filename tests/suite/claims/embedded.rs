//! What takes kcp's own admission and controllers.

use crate::claims::{claim_labels, repair};
use crate::support::{eventually, example};
use kcp_kube::{
    claims::{Claims, LabelForm, ProblemKind, label_key},
    testing::{Claim, ClaimLabelForm, Export, ExportSpec, Fault, Kcp, Verb, Workspace},
};
use serde_json::json;
use std::{collections::BTreeMap, process::Command};

const MAPS: &str = "3QVjs6pfBjMpLEVYYhysJnroYGsQGlWm05E4qe";
const MAPS_BEFORE_0_28: &str = "b4Kg2cKyX1dvWWHXUOcqu8F80KpNo21FI5jWLW";

/// A workspace with the ConfigMap `a`, which has not yet bound the export that claims it.
async fn stage() -> (Kcp, Workspace, Export) {
    let kcp = Kcp::start().await.unwrap();
    let export = kcp
        .root()
        .export(ExportSpec::new("e").claim(Claim::new("", "configmaps")))
        .unwrap();
    let team = kcp.create_workspace("team").unwrap();
    team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
        .unwrap();
    (kcp, team, export)
}

async fn start(kcp: &Kcp) -> Claims {
    Claims::builder(&kcp.client().unwrap())
        .start()
        .await
        .unwrap()
}

async fn expect(team: &Workspace, resource: &str, key: &str, value: Option<&str>) {
    let expected =
        BTreeMap::from_iter(value.map(|value| (label_key("root", "e"), value.to_owned())));
    let has_them =
        async || (claim_labels(&team.get(resource, key).unwrap()) == expected).then_some(());
    eventually(&format!("{key} to have {expected:?}"), has_them).await;
}

fn patches(kcp: &Kcp) -> usize {
    kcp.requests()
        .iter()
        .filter(|request| request.method == "PATCH" && request.path.contains("configmaps"))
        .count()
}

#[tokio::test]
async fn agrees_with_admission_in_both_forms() {
    for (served, form, value) in [
        (ClaimLabelForm::V1alpha2, LabelForm::V1alpha2, MAPS),
        (
            ClaimLabelForm::V1alpha1,
            LabelForm::V1alpha1,
            MAPS_BEFORE_0_28,
        ),
    ] {
        let (kcp, team, export) = stage().await;
        kcp.set_claim_label_form(served);
        team.bind(&export).unwrap();
        let claims = Claims::builder(&kcp.client().unwrap())
            .label_form(form)
            .start()
            .await
            .unwrap();
        let _running = repair(&claims);
        expect(&team, "configmaps", "default/a", Some(value)).await;
        eventually("a clean audit", async || {
            claims.audit().await.is_empty().then_some(())
        })
        .await;
        // A second turn may come before the cache has the label, and then gets a conflict.
        eventually("exactly one patch to count", async || {
            let mut sent = kcp.requests();
            sent.retain(|it| it.method == "PATCH" && it.path.contains("configmaps"));
            sent.retain(|it| it.status != 409);
            (sent.len() == 1).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn takes_the_old_form_where_only_v1alpha1_is_served() {
    let (kcp, team, export) = stage().await;
    kcp.set_claim_admission(false);
    kcp.inject(Fault::text(404, "404 page not found").on_path("/v1alpha2/apibindings"));
    team.bind(&export).unwrap();
    let _running = repair(&start(&kcp).await);
    expect(&team, "configmaps", "default/a", Some(MAPS_BEFORE_0_28)).await;
}

#[tokio::test]
async fn labels_identities_events_and_the_binding_itself() {
    let (kcp, team, export) = stage().await;
    kcp.set_claim_admission(false);
    let event =
        json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": {"name": "a"}});
    team.create(event).unwrap();
    let claims = [
        Claim::new("", "events"),
        Claim::new("", "configmaps").identity("deadbeef"),
    ];
    team.bind_with(&export, claims).unwrap();
    let _running = repair(&start(&kcp).await);
    expect(
        &team,
        "apibindings.apis.kcp.io",
        "e",
        Some("LstvmbbzVDDOn90ZbhzSQO5U3DMCf88h1pZ"),
    )
    .await;

    for (resource, key) in [
        ("configmaps", "default/a"),
        ("events.events.k8s.io", "default/a"),
    ] {
        let labels = async || {
            Some(claim_labels(&team.get(resource, key).unwrap()))
                .filter(|labels| !labels.is_empty())
        };
        let ours = eventually("a label", labels).await;
        assert_ne!(ours[&label_key("root", "e")], MAPS);
        // The embedded admission computes the label on its own.
        kcp.set_claim_admission(true);
        assert_eq!(
            claim_labels(
                &team
                    .patch(
                        resource,
                        key,
                        json!({"metadata": {"annotations": {"a": "b"}}})
                    )
                    .unwrap()
            ),
            ours
        );
        kcp.set_claim_admission(false);
    }
}

#[tokio::test]
async fn backs_off_when_admission_overrules_it() {
    let (kcp, team, export) = stage().await;
    kcp.set_claim_label_form(ClaimLabelForm::V1alpha1);
    team.bind(&export).unwrap();
    let claims = start(&kcp).await;
    let _running = repair(&claims);
    let overruled = async || {
        claims
            .problems()
            .into_iter()
            .find(|problem| problem.kind() == ProblemKind::Overruled)
    };
    let problem = eventually("the report", overruled).await;
    let label = problem.label().unwrap();
    assert_eq!(
        (label.found(), label.expected()),
        (Some(MAPS_BEFORE_0_28), Some(MAPS))
    );
    assert_eq!(problem.binding().unwrap().name(), "e");

    // The first object changes again and again, and a second shows that the reconciler kept up.
    for round in 0..20 {
        team.patch(
            "configmaps",
            "default/a",
            json!({"data": {"round": round.to_string()}}),
        )
        .unwrap();
        tokio::task::yield_now().await;
    }
    team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}))
        .unwrap();
    eventually("a second report", async || {
        (claims.problems().len() == 2).then_some(())
    })
    .await;
    assert!(patches(&kcp) <= 3, "{} patches", patches(&kcp));

    team.unbind(&export).unwrap();
    expect(&team, "configmaps", "default/a", None).await;
    eventually("no problem", async || {
        claims.problems().is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_audit_lists_what_is_wrong_and_writes_nothing() {
    let (kcp, team, export) = stage().await;
    team.bind(&export).unwrap();
    team.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "right"}}))
        .unwrap();
    let claims = Claims::builder(&kcp.client().unwrap())
        .include("configmaps")
        .start()
        .await
        .unwrap();
    let problems = claims.audit().await;
    assert_eq!(problems.len(), 1, "{problems:?}");
    assert_eq!(
        (problems[0].kind(), problems[0].object().unwrap().name()),
        (ProblemKind::WrongLabel, "a")
    );

    // The caches still show the wrong label; the live read does not.
    kcp.silence_watches();
    team.patch("configmaps", "default/a", json!({"data": {"a": "b"}}))
        .unwrap();
    assert!(claims.audit().await.is_empty());
    assert!(kcp.requests().iter().all(|request| request.method == "GET"));
}

#[tokio::test]
async fn a_claim_that_cannot_be_listed_is_reported_and_holds_up_no_other() {
    let (kcp, team, export) = stage().await;
    kcp.inject(Fault::status(403).on_resource("secrets"));
    let claimed = [
        ("", "configmaps"),
        ("", "secrets"),
        ("nowhere.io", "things"),
        ("authentication.k8s.io", "tokenreviews"),
    ];
    team.bind_with(
        &export,
        claimed.map(|(group, resource)| Claim::new(group, resource)),
    )
    .unwrap();
    let claims = start(&kcp).await;
    let _running = repair(&claims);
    expect(&team, "configmaps", "default/a", Some(MAPS)).await;

    let problems = eventually("two problems", async || {
        Some(claims.problems()).filter(|all| all.len() == 2)
    })
    .await;
    for (problem, resource) in problems.iter().zip(["secrets", "things.nowhere.io"]) {
        assert_eq!(
            (problem.kind(), problem.binding().unwrap().name()),
            (ProblemKind::Unlistable, "e")
        );
        assert!(problem.to_string().contains(resource), "{problem}");
    }
}

#[tokio::test]
async fn an_undecodable_binding_costs_no_label() {
    let (kcp, team, export) = stage().await;
    team.bind(&export).unwrap();
    team.patch("configmaps", "default/a", json!({"data": {"a": "b"}}))
        .unwrap();
    let other = kcp.create_workspace("other").unwrap();
    other
        .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}))
        .unwrap();
    kcp.set_claim_admission(false);
    team.corrupt("apibindings.apis.kcp.io", "e").unwrap();
    let claims = start(&kcp).await;
    let _running = repair(&claims);

    other.bind(&export).unwrap();
    expect(&other, "configmaps", "default/a", Some(MAPS)).await;
    assert!(
        claims
            .problems()
            .iter()
            .any(|problem| problem.kind() == ProblemKind::Unlistable)
    );
    assert!(
        !kcp.requests()
            .iter()
            .any(|request| request.method == "PATCH" && request.path.contains(team.cluster()))
    );
}

#[tokio::test]
async fn fails_at_once_without_rights() {
    let (kcp, ..) = stage().await;
    kcp.inject(Fault::status(403).on_verb(Verb::List));
    kcp.inject(Fault::status(403).on_verb(Verb::Watch));
    let error = Claims::builder(&kcp.client().unwrap())
        .start()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), kcp_kube::ErrorKind::Forbidden);
}

#[test]
fn the_example_audits_and_repairs() {
    let run = |args: &[&str]| Command::new(example("claims")).args(args).output().unwrap();
    let audit = run(&["--demo", "--audit"]);
    let printed = String::from_utf8(audit.stdout).unwrap();
    assert_eq!(audit.status.code(), Some(1));
    assert!(
        printed.contains("older-than-the-binding lacks")
            && printed.contains("outlived-the-binding should not have"),
        "{printed}"
    );
    assert_eq!(run(&["--demo"]).status.code(), Some(0));
    assert_eq!(run(&["--nonsense"]).status.code(), Some(2));
}
