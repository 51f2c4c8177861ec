//! Counts what sleeping saves, and adds it to the day's record.

mod cause;
mod meter;
mod pod_requests;
mod workloads;

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use kube::Client;
use meter::{Batch, Meter};
use parking_lot::Mutex;
use rouse_demand::Store;
use rouse_diagnosis::savings::{Day, utc_date};
use rouse_platform::describe;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use workloads::Workloads;

use super::scaled_objects::ScaledObjects;
use crate::{
    config::{Config, Savings},
    records::{self, Records},
};

/// A new app is counted from the next sample on.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// This fits into the pod's grace period, after giving up the Lease.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// While writes fail, there is the batch that is being tried, the rest of its day, and the next day.
const MAX_BATCHES: usize = 3;

pub(super) struct Accountant<'a> {
    client: &'a Client,
    config: &'a Config,
    settings: &'a Savings,
    records: Records,
    /// These outlast a term as the leader, so that they can still be written as the process ends.
    unwritten: Mutex<VecDeque<Batch>>,
}

impl<'a> Accountant<'a> {
    pub(super) fn new(client: &'a Client, config: &'a Config) -> Option<Self> {
        let records = Records::new(client, config)?;
        Some(Self {
            client,
            config,
            settings: config.savings.as_ref()?,
            records,
            unwritten: Mutex::default(),
        })
    }

    pub(super) async fn run(&self, store: &Store, scaled_objects: &ScaledObjects) -> Infallible {
        let workloads = Workloads::default();
        let sample = async {
            tokio::join!(store.until_warm(), scaled_objects.until_synced(), workloads.until_synced());
            let mut meter = Meter::default();
            let mut ticks = interval(SAMPLE_INTERVAL.min(self.settings.interval));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let objects = scaled_objects.lock();
                if let Some(batch) = store.read(|view| meter.sample(view, &objects, &workloads)) {
                    self.keep(batch);
                }
            }
        };
        let write = async {
            loop {
                sleep(self.settings.interval).await;
                self.flush().await;
            }
        };
        let poll = workloads.poll_other_kinds(self.client, scaled_objects, self.settings.interval);
        tokio::select! {
            never = workloads.follow(self.client, &self.config.interceptors.scope) => never,
            never = poll, if self.config.may_scale() => never,
            never = sample => never,
            never = write => never,
        }
    }

    fn keep(&self, batch: Batch) {
        let mut unwritten = self.unwritten.lock();
        match unwritten.back_mut().filter(|last| last.is_followed_by(&batch)) {
            Some(last) => last.append(batch),
            None => unwritten.push_back(batch),
        }
        if unwritten.len() > MAX_BATCHES {
            unwritten.pop_front();
        }
    }

    /// Writes what has been counted. A batch that fails is tried again the next time.
    pub(super) async fn flush(&self) {
        while let Some(batch) = self.seal_oldest() {
            let cause = match timeout(WRITE_TIMEOUT, self.write(&batch)).await {
                Ok(Ok(())) => {
                    self.unwritten.lock().pop_front_if(|oldest| oldest.period == batch.period);
                    continue;
                }
                Ok(Err(error)) => describe(&error),
                Err(_) => "the API server did not answer in time".into(),
            };
            return tracing::warn!(cause, "cannot record the savings");
        }
    }

    fn seal_oldest(&self) -> Option<Batch> {
        let mut unwritten = self.unwritten.lock();
        let oldest = unwritten.front_mut()?;
        oldest.is_sealed = true;
        Some(oldest.clone())
    }

    async fn write(&self, batch: &Batch) -> Result<(), records::Error> {
        let date = utc_date(batch.period.end);
        let stored = self.records.read(date).await?;
        let mut day = stored.day.unwrap_or_else(|| Day::empty(date));
        day.prices.clone_from(&self.settings.prices);
        if !batch.apps.is_empty() && day.add(batch.period.clone(), &batch.apps) {
            self.records.write(day, stored.version).await?;
        }
        Ok(())
    }
}
