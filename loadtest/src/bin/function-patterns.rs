//! Prints linker patterns that match the functions which a binary has run, and little else.
//!
//! `scripts/list-functions` gives it the output of `nm --print-size` and that of callgrind.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::PathBuf,
    sync::LazyLock,
};

use anyhow::{Result, ensure};
use clap::Parser;
use regex::Regex;

/// A pattern is made more exact until it matches at most this many bytes of code that has not run. A higher limit
/// gives fewer patterns, and more resident memory.
const MAX_UNUSED_BYTES: u64 = 4_000;

/// A crate's hash, a back reference, LLVM's suffix and the version in AWS-LC's names change from build to build, so
/// wildcards stand for them.
static UNSTABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(Cs[[:alnum:]]{8,11}_|B[[:alnum:]]{0,2}_|\.llvm\.[0-9]+|([0-9]+_){3})+")
        .expect("the pattern is valid")
});

#[derive(Parser)]
struct Arguments {
    symbols: PathBuf,
    trace: PathBuf,
}

struct Function<'a> {
    address: &'a str,
    size: u64,
    name: &'a str,
}

impl<'a> Function<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [address, size, "t" | "T", name] = Vec::from_iter(line.split(' '))[..] else { return None };
        Some(Self { address, size: u64::from_str_radix(size, 16).ok()?, name })
    }
}

fn main() -> Result<()> {
    let Arguments { symbols, trace } = Arguments::parse();
    let patterns = patterns(&fs::read_to_string(symbols)?, &fs::read_to_string(trace)?);
    ensure!(!patterns.is_empty(), "the trace names none of the binary's functions");
    println!("{}", patterns.join("\n"));
    Ok(())
}

fn patterns(symbols: &str, trace: &str) -> Vec<String> {
    // callgrind puts a quote and the depth after the name of a function that recurses.
    let traced: HashSet<_> =
        trace.lines().filter_map(|line| line.strip_prefix("fn=")?.split('\'').next()).collect();
    let functions = Vec::from_iter(symbols.lines().filter_map(Function::parse));
    // Identical functions share an address, and the linker may know them by any of their names.
    let addresses: HashSet<_> =
        functions.iter().filter(|it| traced.contains(it.name)).map(|it| it.address).collect();
    let (used, unused): (Vec<_>, Vec<_>) =
        functions.into_iter().partition(|it| addresses.contains(it.address));
    let used = used.iter().map(|it| UNSTABLE.split(it.name).filter(|part| !part.is_empty()).collect());
    let used: Vec<Vec<_>> = used.collect();
    let unused = Vec::from_iter(unused.iter().map(|it| (it.name, it.size)));
    refine("", used.iter().map(Vec::as_slice).collect(), &unused)
}

/// Extends a pattern by the next part of each used name. `used` has the parts that the pattern has yet to spell out,
/// and `unused` the rest of each other name that it matches, with that function's size.
fn refine(pattern: &str, used: Vec<&[&str]>, unused: &[(&str, u64)]) -> Vec<String> {
    let is_exact_enough = || unused.iter().map(|(_, size)| size).sum::<u64>() <= MAX_UNUSED_BYTES;
    if !pattern.is_empty() && (used.iter().any(|parts| parts.is_empty()) || is_exact_enough()) {
        return vec![pattern.to_owned()];
    }
    let mut by_next_part = BTreeMap::<_, Vec<_>>::new();
    for (part, rest) in used.iter().filter_map(|parts| parts.split_first()) {
        by_next_part.entry(*part).or_default().push(rest);
    }
    let mut patterns = Vec::new();
    for (part, used) in by_next_part {
        let matched = unused.iter().filter_map(|&(name, size)| {
            let rest = if pattern.is_empty() { name.strip_prefix(part)? } else { name.split_once(part)?.1 };
            Some((rest, size))
        });
        patterns.extend(refine(&format!("{pattern}{part}*"), used, &Vec::from_iter(matched)));
    }
    patterns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_as_short_as_the_unused_code_beside_it_allows() {
        let symbols = "10 0020 t _RNvCs0123456789a_5small3ran\n\
                       20 0020 t _RNvCs0123456789a_5small6unused\n\
                       30 0020 t _RINvCs0123456789a_5large3ranNtB2_4UsedE.llvm.7\n\
                       40 8000 t _RINvCs0123456789a_5large3ranNtB2_6UnusedE\n\
                       50 0020 T traced\n\
                       50 0020 T alias\n\
                       60 0020 r data\n";
        let trace = "fn=_RNvCs0123456789a_5small3ran'2\nfn=_RINvCs0123456789a_5large3ranNtB2_4UsedE.llvm.7\n\
                     fn=traced\nfn=data\n";
        assert_eq!(patterns(symbols, trace), ["_RINv*5large3ranNt*4UsedE*", "_RNv*", "alias*", "traced*"]);
    }
}
