//! The file of `--check`, as people save it: the same result, or the cause.

use crate::versions::fixture::{Embedded, WIDGETS};
use crate::versions::program::Program;

const RENAMED: &str = "\
apiVersion: apis.kcp.io/v1alpha1
kind: APIResourceSchema
metadata:
  name: v2.widgets.example.io
spec:
  group: example.io
  scope: Namespaced
  names: {plural: widgets, singular: widget, kind: Widget, listKind: WidgetList}
  versions:
  - name: v1
    served: true
    storage: false
    schema:
      type: object
      properties:
        spec: {type: object, properties: {size: {type: integer, description: Größe}}}
        status: &status {type: object, properties: {size: {type: integer}}}
  - name: v2
    served: true
    storage: true
    schema:
      type: object
      properties:
        spec: {type: object, properties: {replicas: {type: integer}}}
        status: *status
";
const EXPORT: &str =
    "apiVersion: apis.kcp.io/v1alpha2\nkind: APIExport\nmetadata: {name: widgets}\n";

fn utf16(text: &str) -> Vec<u8> {
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn each_form_gives_the_same_result_or_names_the_cause() {
    let (rig, dir) = (Embedded::start().await, tempfile::tempdir().unwrap());
    let (program, file) = (
        Program::new(rig.kcp.config(), WIDGETS),
        dir.path().join("v2 (new).yaml"),
    );
    let check = async |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        program.check(&file).await
    };
    program
        .check(&file)
        .await
        .says(1, &["v2 (new).yaml", "No such file"]);
    let clean = check(RENAMED.as_bytes()).await;
    clean.says(1, &["spec.size of v1 would be pruned"]);

    let gadgets = RENAMED.replace("widgets", "gadgets");
    let json: serde_json::Value = serde_saphyr::from_str(RENAMED).unwrap();
    let forms = [
        format!("\u{feff}{RENAMED}").into_bytes(),
        RENAMED.replace('\n', "\r\n").into_bytes(),
        utf16(&RENAMED.replace('\n', "\r\n")),
        format!("# generated\n---\n{RENAMED}---\n").into_bytes(),
        format!("{gadgets}---\n{RENAMED}---\n{EXPORT}").into_bytes(),
        format!("{json:#}").replace("  ", "\t").into_bytes(),
        format!(r#"{{"kind": "List", "items": [{json}]}}"#).into_bytes(),
    ];
    for (index, form) in forms.iter().enumerate() {
        let ran = check(form).await;
        assert_eq!(
            (ran.code, &ran.stdout),
            (clean.code, &clean.stdout),
            "form {index}: {}",
            ran.stderr
        );
    }

    for (text, cause) in [
        (
            String::new(),
            "no CustomResourceDefinition or APIResourceSchema of widgets.example.io",
        ),
        (EXPORT.to_owned(), "is neither"),
        (gadgets, "is of gadgets.example.io"),
        (format!("{RENAMED}---\n{RENAMED}"), "2 times"),
        (RENAMED.replace("  scope", " scope"), "line 7"),
        (RENAMED.replace("\n  ", "\n\t"), "tabs"),
        (format!("```yaml\n{RENAMED}```\n"), "line 1"),
        (
            RENAMED.replace("storage: false", "storage: true"),
            "exactly one version",
        ),
        (
            RENAMED.replace("storage: true", "storage: 'true'"),
            "not true or false",
        ),
        (RENAMED.replace("name: v2\n", "name: v1\n"), "twice"),
        (
            RENAMED.replace("APIResourceSchema", "CustomResourceDefinition"),
            "schema.openAPIV3Schema",
        ),
        (
            format!("{RENAMED}  conversion: {{strategy: webhook}}\n"),
            "conversion.strategy",
        ),
    ] {
        let ran = check(text.as_bytes()).await;
        ran.says(1, &[cause]);
        assert_eq!(ran.stdout, "");
    }
}
