//! The webhook's certificates, which all replicas share through a Secret.
//!
//! Time is cut into periods, and each has a self-signed certificate. The next period's is made and
//! trusted in advance, so replicas change over by the clock alone and no call fails.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use k8s_openapi::ByteString;
use rcgen::{CertificateParams, KeyPair};

pub(super) type Data = BTreeMap<String, ByteString>;

/// Where someone else, such as cert-manager, keeps the Secret.
const SUPPLIED: [&str; 3] = ["tls.crt", "tls.key", "ca.crt"];
/// For clocks that differ, and for an operator that is down when a period ends.
const MARGIN: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, Copy)]
pub(super) struct Period {
    number: u64,
    seconds: u64,
}

impl Period {
    pub(super) fn at(time: SystemTime, length: Duration) -> Self {
        let seconds = length.as_secs().max(1);
        Self { number: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / seconds, seconds }
    }

    pub(super) fn end(self) -> SystemTime {
        self.start_of(self.number + 1)
    }

    fn start_of(self, number: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(number * self.seconds)
    }

    /// The names of the last, the present and the next period's certificate and key.
    fn files(self) -> [(u64, [String; 2]); 3] {
        [self.number.saturating_sub(1), self.number, self.number + 1]
            .map(|number| (number, ["crt", "key"].map(|part| format!("{}.{part}", number * self.seconds))))
    }
}

/// What the Secret should hold, if that is not what it does.
pub(super) fn renewed(stored: &Data, period: Period, host: &str) -> Result<Option<Data>, rcgen::Error> {
    if stored.contains_key(SUPPLIED[0]) {
        return Ok(None);
    }
    let mut data = Data::new();
    for (number, names) in period.files() {
        let pair = match names.each_ref().map(|name| stored.get(name).cloned()) {
            [Some(certificate), Some(key)] => [certificate, key],
            _ if number < period.number => continue,
            _ => {
                let (mut params, key) = (CertificateParams::new([host.to_owned()])?, KeyPair::generate()?);
                params.not_before = (period.start_of(number) - MARGIN).into();
                params.not_after = (period.start_of(number + 1) + MARGIN).into();
                [params.self_signed(&key)?.pem(), key.serialize_pem()].map(|pem| ByteString(pem.into()))
            }
        };
        data.extend(names.into_iter().zip(pair));
    }
    Ok((data != *stored).then_some(data))
}

/// What the API server is to trust.
pub(super) fn bundle(data: &Data) -> Vec<u8> {
    match data.get(SUPPLIED[2]).or(data.get(SUPPLIED[0])) {
        Some(supplied) => supplied.0.clone(),
        None => data
            .iter()
            .filter(|(name, _)| name.ends_with(".crt"))
            .flat_map(|(_, pem)| pem.0.clone())
            .collect(),
    }
}

/// The certificate to present, and its key.
pub(super) fn serving(data: &Data, period: Period) -> Option<[Vec<u8>; 2]> {
    let [(_, last), (_, present), _] = period.files();
    let supplied = [SUPPLIED[0], SUPPLIED[1]].map(String::from);
    [supplied, present, last]
        .iter()
        .find_map(|[certificate, key]| Some([data.get(certificate)?.0.clone(), data.get(key)?.0.clone()]))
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
        let mut history = vec![Data::new()];
        for number in 0..4 {
            history.push(renewed(history.last().unwrap(), day(number), "a.test").unwrap().unwrap());
            assert_eq!(renewed(history.last().unwrap(), day(number), "a.test").unwrap(), None);
        }
        let [second, _] = serving(&history[2], day(1)).unwrap();
        let trusted =
            history[1..].iter().map(|data| bundle(data).windows(second.len()).any(|part| part == second));
        assert_eq!(Vec::from_iter(trusted), [true, true, true, false]);
    }

    #[test]
    fn a_supplied_certificate_is_used_and_left_alone() {
        let data: Data = SUPPLIED.map(|name| (name.to_owned(), ByteString(name.into()))).into();
        assert_eq!(renewed(&data, day(0), "a.test").unwrap(), None);
        assert_eq!(
            (bundle(&data), serving(&data, day(0))),
            (b"ca.crt".into(), Some([b"tls.crt".into(), b"tls.key".into()]))
        );
    }
}
