use super::define::structs;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

structs! {
    /// A condition as kcp writes it: with a severity, and without a reason while it is true.
    pub struct Condition {
        /// What it is about, such as `Ready`.
        #[serde(rename = "type")]
        pub type_: String,
        /// `True`, `False` or `Unknown`.
        pub status: String,
        /// `Error`, `Warning` or `Info`, for one that is false.
        pub severity: Option<String>,
        /// When the status last changed.
        pub last_transition_time: Option<Time>,
        /// The cause, as one word for programs.
        pub reason: Option<String>,
        /// The cause, for people.
        pub message: Option<String>,
    }
}

impl Condition {
    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
