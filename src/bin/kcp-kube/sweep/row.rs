//! What is printed of one object.

use k8s_openapi::jiff::Timestamp;
use kcp_kube::Object;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Row<'a> {
    cluster: &'a str,
    /// Left out where paths are not shown, and null where this one is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) path: Option<Option<String>>,
    /// Empty for a cluster-scoped object.
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    resource: String,
    pub(crate) api_version: String,
    #[serde(flatten)]
    pub(crate) deletion: Option<Deletion<'a>>,
    #[serde(flatten)]
    pub(crate) news: News,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Deletion<'a> {
    deletion_timestamp: String,
    finalizers: Vec<&'a str>,
    #[serde(skip)]
    seconds: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum News {
    Event(&'static str),
    Result(&'static str),
}

impl<'a> Deletion<'a> {
    pub(crate) fn of(object: &'a Object) -> Option<Self> {
        let since = object.deletion_timestamp()?;
        Some(Self {
            deletion_timestamp: since.to_string(),
            finalizers: object.finalizers().collect(),
            seconds: Timestamp::now().as_second() - since.as_second(),
        })
    }

    /// Such as `2026-03-01T08:00:00Z (3d)`.
    fn since(&self) -> String {
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let fits = units
            .into_iter()
            .find(|(length, _)| self.seconds >= 2 * length);
        let (length, unit) = fits.unwrap_or((1, 's'));
        let age = self.seconds.max(0) / length;
        format!("{} ({age}{unit})", self.deletion_timestamp)
    }
}

impl<'a> Row<'a> {
    pub(crate) fn event(object: &'a Object, event: &'static str) -> Self {
        Self {
            cluster: object.cluster().as_str(),
            path: None,
            namespace: object.namespace().unwrap_or_default(),
            name: object.name(),
            uid: object.uid(),
            resource: object.resource().group_resource().to_string(),
            api_version: listed_api_version(object),
            deletion: None,
            news: News::Event(event),
            error: None,
        }
    }

    /// Each column's title, a width that is enough for most rows, and this row's text. The last
    /// column, with the news, needs no width and is not among them.
    pub(crate) fn cells(&self) -> Vec<(&'static str, usize, String)> {
        let mut cells = vec![("CLUSTER", 16, self.cluster.to_owned())];
        if let Some(path) = &self.path {
            cells.push(("PATH", 24, path.clone().unwrap_or_default()));
        }
        cells.extend([
            ("NAMESPACE", 12, self.namespace.to_owned()),
            ("NAME", 24, self.name.to_owned()),
            ("RESOURCE", 20, self.resource.clone()),
            ("APIVERSION", 14, self.api_version.clone()),
        ]);
        if let Some(deletion) = &self.deletion {
            cells.push(("SINCE", 27, deletion.since()));
            cells.push(("FINALIZERS", 24, deletion.finalizers.join(",")));
        }
        cells
    }
}

/// The version that the object is stored at if the server says so, else the one that it was listed
/// at. Asking each workspace's discovery would slow a list down.
fn listed_api_version(object: &Object) -> String {
    let listed = object.resource();
    let prefix = match listed.group() {
        "" => String::new(),
        group => format!("{group}/"),
    };
    let stored = (object.original_api_version())
        .and_then(|annotation| annotation.strip_prefix(&prefix))
        .and_then(|version| listed.clone().with_version(version).ok());
    prefix
        + stored
            .as_ref()
            .unwrap_or(listed)
            .version()
            .unwrap_or_default()
}
