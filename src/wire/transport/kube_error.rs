//! Turns kube's errors into ours, without the credentials and objects that they quote.

use super::{http2::NotSent, status};
use crate::model::{BoxError, Error, ErrorKind, redact};
use kube::config::KubeconfigError;

const WRONG_AUTHORITY: &str =
    "the kubeconfig's certificate-authority must hold the CA that signed this server's certificate";

/// By the words of rustls, OpenSSL and the system, whose error types are out of reach here.
const ADVICE: &[(&str, &str)] = &[
    ("UnknownIssuer", WRONG_AUTHORITY),
    ("BadSignature", WRONG_AUTHORITY),
    ("CaUsedAsEndEntity", WRONG_AUTHORITY),
    ("unable to get local issuer", WRONG_AUTHORITY),
    ("self-signed certificate", WRONG_AUTHORITY),
    ("Too many open files", "raise ulimit -n"),
    (
        "not valid for name",
        "use a name that the certificate has, or set tls-server-name (for a URL in a slice, with ClientBuilder::endpoint_config)",
    ),
];

/// Whether the failure came before any byte of the request left.
pub(super) fn never_left(error: &kube::Error) -> bool {
    match error {
        kube::Error::Auth(_) => true,
        kube::Error::Service(inner) => {
            inner
                .downcast_ref::<hyper_util::client::legacy::Error>()
                .is_some_and(|error| error.is_connect())
                || inner.is::<NotSent>()
                || inner.is::<kube::client::AuthError>()
        }
        _ => false,
    }
}

/// Lets `?` work on kube's calls. What kube's error quotes of a reply, a kubeconfig or a plugin's
/// output is left out, and since the request may have been about a Secret, so is a webhook's text.
impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        from_kube(error)
    }
}

fn from_kube(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(mut status) => {
            // kube makes up this reason for a reply that is no Status.
            if status.reason == "Failed to parse error data" {
                status.reason.clear();
            }
            status::from_watch_event(&status, true)
        }
        kube::Error::SerdeError(why) => Error::decode(format!(
            "cannot decode the reply: {}",
            redact::json_error(&why)
        )),
        kube::Error::FromUtf8(_) => Error::decode("the reply is not UTF-8"),
        kube::Error::LinesCodecMaxLineLengthExceeded => {
            Error::new(ErrorKind::LimitExceeded, "a watch event is too long")
        }
        kube::Error::BuildRequest(kube::core::request::Error::SerializeBody(why)) => {
            Error::invalid(format!(
                "cannot encode the body: {}",
                redact::json_error(&why)
            ))
        }
        kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => {
            Error::invalid(error.to_string())
        }
        kube::Error::Discovery(why) => Error::new(ErrorKind::NotServed, why.to_string()),
        kube::Error::InferKubeconfig(why) => from_kubeconfig(&why),
        kube::Error::InferConfig(why) => {
            let cause = std::error::Error::source(&why).and_then(|cause| cause.downcast_ref());
            let unknown = || Error::config("no usable kubeconfig");
            cause
                .map_or_else(unknown, from_kubeconfig)
                .context("infer the configuration")
        }
        kube::Error::ReadEvents(inner) => from_connection(inner.into()),
        kube::Error::HyperError(inner) => from_connection(inner.into()),
        // That of `Workspace::kube_client`.
        kube::Error::Service(inner) if inner.is::<Error>() => Error::callback(inner),
        kube::Error::Auth(auth) => from_auth(&auth),
        kube::Error::Service(inner) => match inner.downcast_ref() {
            Some(auth) => from_auth(auth),
            None => from_connection(inner),
        },
        kube::Error::TlsRequired => {
            Error::config("an https server needs one of the features rustls-tls and openssl-tls")
        }
        // These two quote the proxy's URL, password included.
        kube::Error::ProxyProtocolUnsupported { .. }
        | kube::Error::ProxyProtocolDisabled { .. } => {
            Error::config("a proxy's URL must start with http://, https:// or socks5://")
        }
        // Which variants remain depends on kube's features.
        #[allow(unreachable_patterns)]
        other => Error::config(other.to_string()).with_source(other),
    }
}

fn from_connection(error: BoxError) -> Error {
    let cause = chain(&*error);
    let advice = ADVICE.iter().find(|(words, _)| cause.contains(words));
    let error = Error::new(
        ErrorKind::Unavailable,
        format!("the connection failed: {cause}"),
    )
    .with_source(error);
    match advice {
        Some((_, advice)) => error.hint(advice),
        None => error,
    }
}

fn from_kubeconfig(error: &KubeconfigError) -> Error {
    let message = match error {
        // The parser's own message shows the lines around the fault, which may hold a token.
        KubeconfigError::Parse(_) => "not a valid kubeconfig in YAML or JSON".to_owned(),
        other => other.to_string(),
    };
    Error::config(message)
}

/// A credential plugin's output may hold the token, so neither it nor the source is kept.
fn from_auth(error: &kube::client::AuthError) -> Error {
    use kube::client::AuthError::*;
    let cause = match error {
        AuthExecRun { out, .. } => format!(
            "the exec plugin failed with {}; run it by hand to see why",
            out.status
        ),
        AuthExecParse(_) | ParseTokenKey(_) | MalformedTokenExpirationDate(_) => {
            "the exec plugin did not print an ExecCredential".to_owned()
        }
        AuthExecStart(why) => format!("the exec plugin cannot be started: {why}"),
        ReadTokenFile(why, path) => format!("cannot read the token file {}: {why}", path.display()),
        other => redact::server_message(&other.to_string(), ""),
    };
    Error::config(format!("cannot get credentials: {cause}"))
}

/// hyper's own message says little; the cause is at the end of its chain.
fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let messages =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    messages.collect::<Vec<_>>().join(": ")
}
