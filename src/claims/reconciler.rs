use super::{
    audit::audit,
    caches::{ClaimCaches, watch_bindings},
    label::LabelForm,
    problem::Problem,
    repair::{FailedRepairs, reconcile},
};
use crate::{
    Client, FactoryBuilder, Object, Result,
    controller::{Controller, Health, HealthMonitor, Lifecycle, Run, Trigger},
    lease::Ownership,
};
use std::{fmt, sync::Arc};

/// Compares the permission-claim labels of all objects with the APIBindings of their workspaces,
/// and [audits](Self::audit) or [repairs](Self::run) them.
///
/// It needs a source that shows unlabelled objects, which a virtual workspace does not.
#[derive(Clone)]
pub struct Claims(Arc<ClaimsInner>);

struct ClaimsInner {
    caches: ClaimCaches,
    failed: FailedRepairs,
    lifecycle: Lifecycle,
}

/// Settings for [`Claims`].
#[must_use = "nothing is watched until it is started"]
pub struct ClaimsBuilder {
    client: Client,
    objects: FactoryBuilder,
    form: Option<LabelForm>,
    lifecycle: Lifecycle,
}

impl ClaimsBuilder {
    /// Looks only at resources that match one of the included [patterns](FactoryBuilder).
    pub fn include(mut self, pattern: &str) -> Self {
        self.objects = self.objects.include(pattern);
        self
    }

    /// Leaves out resources that match.
    pub fn exclude(mut self, pattern: &str) -> Self {
        self.objects = self.objects.exclude(pattern);
        self
    }

    /// By default the form follows the newest APIBinding version that is served at the start.
    pub fn label_form(mut self, form: LabelForm) -> Self {
        self.form = Some(form);
        self
    }

    /// Repairs only in clusters that this process owns, and stops at once when it loses one.
    pub fn ownership(mut self, ownership: Ownership) -> Self {
        self.lifecycle = self.lifecycle.ownership(ownership);
        self
    }

    /// Once `signal` resolves, [`Claims::run`] ends when the patches under way have.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.lifecycle = self.lifecycle.graceful_shutdown_on(signal);
        self
    }

    /// The same as [`Claims::health`], for probes that must answer during the start.
    pub fn health(&self) -> HealthMonitor {
        self.lifecycle.health()
    }

    /// Starts the informers, and waits until the bindings are listed, for as long as the server
    /// lacks that API or is down. Fails on what waiting cannot cure, such as 401 and 403.
    pub async fn start(self) -> Result<Claims> {
        // Any resource may have a label left from a binding that is long gone.
        let objects = self
            .objects
            .verbs(["patch"])
            .drop_annotations(["*"])
            .start()
            .inspect_err(|error| self.lifecycle.fail(error))?;
        let bindings = watch_bindings(&self.client, self.form)
            .await
            .inspect_err(|error| self.lifecycle.fail(error))?;
        let caches = ClaimCaches {
            client: self.client,
            objects,
            bindings,
        };
        Ok(Claims(Arc::new(ClaimsInner {
            caches,
            failed: FailedRepairs::default(),
            lifecycle: self.lifecycle,
        })))
    }
}

impl Claims {
    /// Works on the workspaces of the client's source.
    pub fn builder(client: &Client) -> ClaimsBuilder {
        ClaimsBuilder {
            client: client.clone(),
            objects: client.factory(),
            form: None,
            lifecycle: Lifecycle::default(),
        }
    }

    /// The labels that are wrong now, each confirmed by a live read, and what could not be looked
    /// at. It writes nothing.
    pub async fn audit(&self) -> Vec<Problem> {
        audit(&self.0.caches).await
    }

    /// Repairs labels as objects and bindings change, until the future is dropped.
    pub fn run(&self) -> Run {
        self.run_on(Controller::keyed("claims"))
    }

    /// As [`run`](Self::run), until `shutdown` resolves and the patches under way have ended.
    pub fn run_until(&self, shutdown: impl Future<Output = ()> + Send + 'static) -> Run {
        self.run_on(Controller::keyed("claims").graceful_shutdown_on(shutdown))
    }

    /// As [`run`](Self::run), with the concurrency, backoff and ownership of `controller`.
    pub fn run_on(&self, controller: Controller<()>) -> Run {
        let (by_binding, by_object, inner) = (self.0.clone(), self.0.clone(), self.0.clone());
        let bindings =
            Trigger::new(inner.caches.bindings.clone()).predicate(|old, new| **old != **new);
        let objects = inner.caches.objects.clone();
        controller
            .lifecycle(&inner.lifecycle)
            .health_check(move || Health::from(&objects.status()))
            .watches(bindings, move |binding| {
                by_binding.caches.governed_by(binding)
            })
            .watches_stream(inner.caches.objects.subscribe(), move |object: &Object| {
                let key = object.key();
                (by_object.failed.contains(&key)
                    || !by_object.caches.wrong_labels(object).is_empty())
                .then_some(key)
            })
            .run(move |key| {
                let inner = inner.clone();
                async move { reconcile(&inner.caches, &inner.failed, key).await }
            })
    }

    /// How [`run`](Self::run) is doing.
    pub fn health(&self) -> HealthMonitor {
        self.0.lifecycle.health()
    }

    /// What [`run`](Self::run) cannot put right at present, ordered by binding.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.0.failed.problems();
        problems.extend(self.0.caches.blind_spots());
        problems.sort_by(|a, b| (a.binding(), a.object()).cmp(&(b.binding(), b.object())));
        problems
    }
}

impl fmt::Debug for Claims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claims").finish_non_exhaustive()
    }
}
