//! CPU time per request.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, ensure};
use rouse_testkit::process::{Process, output_of};

use crate::{
    quantile,
    rig::{REPLIES, Rig, WARM_HOST, beside_the_proxy},
    verdict,
};

const TARGET_RATIO: f64 = 1.5;

/// Returns whether the target was met for every reply size.
pub(crate) async fn compare(rig: &Rig, rounds: u32, seconds: u32) -> Result<bool> {
    println!("CPU per request in µs: median of {rounds} interleaved rounds of {seconds} s, 64 connections");
    println!("{:>8} {:>8} {:>8} {:>6}  target {TARGET_RATIO}", "reply", "nginx", "rouse", "ratio");
    let interceptor = rig.start_interceptor(None).await?;
    let _scaler = rig.start_scaler(&interceptor).await?;
    let proxies = [(&rig.nginx.0.process, rig.nginx.1), (&interceptor.process, interceptor.address)];
    let mut all_met = true;
    for (path, size) in REPLIES {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..=rounds {
            for ((process, address), samples) in proxies.iter().zip(&mut samples) {
                // The first round fills the pools, and does not count.
                let cost =
                    micros_per_request(process, *address, path, if round == 0 { 1 } else { seconds }).await?;
                samples.extend((round > 0).then_some(cost));
            }
        }
        let [nginx, rouse] = samples.map(|mut samples| quantile(&mut samples, 0.5));
        let met = rouse / nginx <= TARGET_RATIO;
        println!("{size:>6} B {nginx:>8.1} {rouse:>8.1} {:>6.2}  {}", rouse / nginx, verdict(met));
        all_met &= met;
    }
    Ok(all_met)
}

async fn micros_per_request(proxy: &Process, address: SocketAddr, path: &str, seconds: u32) -> Result<f64> {
    let mut wrk = beside_the_proxy("wrk");
    wrk.args([
        "-t1",
        "-c64",
        &format!("-d{seconds}s"),
        "-H",
        &format!("Host: {WARM_HOST}"),
        &format!("http://{address}/{path}"),
    ]);
    let before = cpu_seconds(proxy)?;
    let report = output_of(&mut wrk).await?;
    let used = cpu_seconds(proxy)? - before;
    ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "requests failed:\n{report}");
    let requests = report
        .lines()
        .find_map(|line| line.trim().split_once(" requests in "))
        .context("no count in wrk's report")?;
    Ok(used * 1e6 / requests.0.parse::<f64>()?)
}

/// User and system time, over all threads.
fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    let after_name = stat.rsplit_once(") ").context("an unexpected stat line")?.1;
    let ticks: u64 = after_name.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
