//! Summaries of noisy samples.

/// Returns the value that `fraction` of the samples are at or below.
pub(crate) fn quantile(samples: &mut [f64], fraction: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() - 1) as f64 * fraction).round() as usize]
}

/// Returns where the true median lies, with 95% confidence whatever the distribution, given six samples or more.
pub(crate) fn median_interval(samples: &mut [f64]) -> Option<[f64; 2]> {
    samples.sort_by(f64::total_cmp);
    let count = samples.len();
    // Each sample falls below the true median as a coin falls heads.
    let mut exactly = 0.5_f64.powi(count as i32);
    let mut at_most = 0.0;
    let unlikely = (0..count).take_while(|&heads| {
        at_most += exactly;
        exactly *= (count - heads) as f64 / (heads + 1) as f64;
        at_most <= 0.025
    });
    unlikely.last().map(|outside| [samples[outside], samples[count - 1 - outside]])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count: u32| median_interval(&mut Vec::from_iter((1..=count).rev().map(f64::from)));
        assert_eq!(
            [5, 6, 21, 100].map(ranks),
            [None, Some([1.0, 6.0]), Some([6.0, 16.0]), Some([40.0, 61.0])]
        );
    }
}
