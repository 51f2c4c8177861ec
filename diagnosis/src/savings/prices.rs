//! What an hour of each resource costs.

use std::{fmt, str::FromStr};

use serde::Serialize;

const FORM: &str = "write prices like cpu=0.03,memory=0.004,gpu=2.50,currency=EUR";

/// The prices are for an hour of one core, of one GiB and of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Prices {
    pub cpu: f64,
    pub memory: f64,
    pub gpu: f64,
    pub currency: String,
}

impl FromStr for Prices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut prices = Self::default();
        for pair in text.split(',') {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| format!("{pair:?} is not NAME=PRICE; {FORM}"))?;
            let value = value.trim();
            let number =
                value.parse().ok().filter(|price: &f64| price.is_finite() && price.is_sign_positive());
            let number = number.ok_or_else(|| format!("{value:?} is not a price; {FORM}"));
            match &*name.trim().to_lowercase() {
                "cpu" => prices.cpu = number?,
                "memory" => prices.memory = number?,
                "gpu" => prices.gpu = number?,
                "currency" => prices.currency = value.into(),
                _ => return Err(format!("{name:?} has no price; {FORM}")),
            }
        }
        Ok(prices)
    }
}

impl fmt::Display for Prices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, memory, gpu, currency } = self;
        write!(f, "cpu={cpu},memory={memory},gpu={gpu}")?;
        if currency.is_empty() { Ok(()) } else { write!(f, ",currency={currency}") }
    }
}
