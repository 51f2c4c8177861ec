//! Sends the writes that give a ScaledObject a new generation. `model/reload.rs` says why KEDA needs one.

use kube::Client;
use rouse_api::{ObjectKey, scaled_object};
use serde_json::{Value, json};

use crate::{
    model::{Event, Reload, ReloadStep, SpareField},
    store::Store,
    write::{self, Failure, Outcome, unless_outdated},
};

pub(crate) struct Plan {
    key: ObjectKey,
    pub(super) reload: Reload,
}

pub(crate) fn plan(store: &Store, key: &ObjectKey) -> Option<Plan> {
    Some(Plan { key: key.clone(), reload: store.certificates.due_reload(key)?.clone() })
}

impl Plan {
    pub(crate) async fn apply(self, client: &Client) -> Result<Outcome, Failure> {
        match self.reload.step {
            ReloadStep::Set(field) => match self.patch(client, field, field.default_value()).await {
                // A webhook that refuses the write would refuse it the next time too.
                Err(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 422) => {}
                written => {
                    if unless_outdated("have KEDA read its certificate", written)?.is_none() {
                        return Ok(Outcome::default());
                    }
                }
            },
            ReloadStep::Remove(field) => {
                let written = self.patch(client, field, Value::Null).await;
                return unless_outdated("restore a ScaledObject's spec", written).map(|_| Outcome::default());
            }
            ReloadStep::Warn => {
                tracing::warn!(object = %self.key, "edit this ScaledObject, so that KEDA reads its certificate");
            }
        }
        Ok(Outcome::learning(Event::Reloaded(self.key)))
    }

    /// The patch names a version, so that it never undoes what the object's owner has written since.
    async fn patch(&self, client: &Client, field: SpareField, value: Value) -> kube::Result<()> {
        let mut patch = json!({"metadata": {"resourceVersion": self.reload.version}});
        *field.path().iter().fold(&mut patch, |parent, name| &mut parent[name]) = value;
        write::merge(client, &scaled_object::resource(), &self.key, patch).await.map(drop)
    }
}
