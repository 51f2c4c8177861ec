//! Makes and chooses the webhook's certificates, which all replicas share through a Secret.
//!
//! Time is cut into periods, and each has a self-signed certificate. The next period's is made and
//! trusted in advance, so replicas change over by the clock alone and no call fails.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use k8s_openapi::ByteString;
use rcgen::{CertificateParams, KeyPair};

pub(crate) type SecretData = BTreeMap<String, ByteString>;

// A TLS Secret has these files. The webhook's has them only if someone else, such as cert-manager, fills it.
pub(crate) const CERTIFICATE: &str = "tls.crt";
pub(crate) const KEY: &str = "tls.key";
pub(crate) const AUTHORITY: &str = "ca.crt";
/// A certificate is valid this long before and after its period, since clocks differ and operators go down.
const MARGIN: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Copy)]
pub(crate) struct Period {
    number: u64,
    seconds: u64,
}

impl Period {
    pub(crate) fn at(time: SystemTime, length: Duration) -> Self {
        let seconds = length.as_secs().max(1);
        Self { number: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / seconds, seconds }
    }

    pub(crate) fn end(self) -> SystemTime {
        self.start_of(self.number + 1)
    }

    fn start_of(self, number: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(number * self.seconds)
    }

    /// Returns the previous, present and next period's number, with the names of its certificate and key.
    fn files(self) -> [(u64, [String; 2]); 3] {
        [self.number.saturating_sub(1), self.number, self.number + 1]
            .map(|number| (number, ["crt", "key"].map(|part| format!("{}.{part}", number * self.seconds))))
    }
}

/// Returns whether the Secret lacks the present or the next period's files, or has unused ones.
pub(crate) fn needs_renewal(stored: &SecretData, period: Period) -> bool {
    let [previous, present, next] =
        period.files().map(|(_, names)| names.iter().all(|name| stored.contains_key(name)));
    let is_current = present && next && stored.len() == if previous { 6 } else { 4 };
    !is_current && !stored.contains_key(CERTIFICATE)
}

/// Returns the Secret's new data, which keeps the certificates that are still in use.
pub(crate) fn renew(stored: &SecretData, period: Period, host: &str) -> Result<SecretData, rcgen::Error> {
    let mut data = SecretData::new();
    for (number, names) in period.files() {
        let pair = match names.each_ref().map(|name| stored.get(name).cloned()) {
            [Some(certificate), Some(key)] => [certificate, key],
            _ if number < period.number => continue,
            _ => {
                let key = KeyPair::generate()?;
                let mut params = CertificateParams::new([host.to_owned()])?;
                params.not_before = (period.start_of(number) - MARGIN).into();
                params.not_after = (period.start_of(number + 1) + MARGIN).into();
                [params.self_signed(&key)?.pem(), key.serialize_pem()].map(|pem| ByteString(pem.into()))
            }
        };
        data.extend(names.into_iter().zip(pair));
    }
    Ok(data)
}

/// Returns the certificates that the API server must trust.
pub(crate) fn bundle(data: &SecretData) -> Vec<u8> {
    if let Some(supplied) = data.get(AUTHORITY).or(data.get(CERTIFICATE)) {
        return supplied.0.clone();
    }
    data.iter().filter(|(name, _)| name.ends_with(".crt")).flat_map(|(_, pem)| pem.0.clone()).collect()
}

/// Returns the certificate to present, and its key.
pub(crate) fn serving(data: &SecretData, period: Period) -> Option<[Vec<u8>; 2]> {
    let [(_, previous), (_, present), _] = period.files();
    let choices = [[CERTIFICATE, KEY].map(String::from), present, previous];
    let read = |name: &String| data.get(name).map(|pem| pem.0.clone());
    choices.iter().find_map(|[certificate, key]| Some([read(certificate)?, read(key)?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> Period {
        let length = Duration::from_secs(86_400);
        Period::at(UNIX_EPOCH + length * (20_000 + number as u32), length)
    }

    #[test]
    fn each_certificate_is_trusted_before_and_after_the_period_in_which_it_serves() {
        let mut history = vec![SecretData::new()];
        for number in 0..4 {
            assert!(needs_renewal(history.last().unwrap(), day(number)));
            history.push(renew(history.last().unwrap(), day(number), "a.test").unwrap());
            assert!(!needs_renewal(history.last().unwrap(), day(number)));
        }
        let [second, _] = serving(&history[2], day(1)).unwrap();
        let trusted =
            history[1..].iter().map(|data| bundle(data).windows(second.len()).any(|part| part == second));
        assert_eq!(Vec::from_iter(trusted), [true, true, true, false]);
    }

    #[test]
    fn a_supplied_certificate_is_used_and_left_alone() {
        let data: SecretData =
            [CERTIFICATE, KEY, AUTHORITY].map(|name| (name.to_owned(), ByteString(name.into()))).into();
        assert!(!needs_renewal(&data, day(0)));
        assert_eq!(
            (bundle(&data), serving(&data, day(0))),
            (b"ca.crt".into(), Some([b"tls.crt".into(), b"tls.key".into()]))
        );
    }
}
