use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use rouse_api::ObjectKey;

use super::*;

const NOW: &str = "2026-03-10T12:00:00Z";

fn now() -> Timestamp {
    NOW.parse().unwrap()
}

/// The app has two cores, 4 GiB and a GPU. It is observed for a day, and wakes once in 5 s if it sleeps.
fn entry(hours_asleep: u64, cause: &str) -> Entry {
    let asleep_seconds = hours_asleep * 3_600;
    let wakes = hours_asleep.min(1);
    let tally = Tally {
        observed_seconds: 24 * 3_600,
        asleep_seconds,
        millicore_seconds: asleep_seconds * 2_000,
        mebibyte_seconds: asleep_seconds * 4_096,
        gpu_seconds: asleep_seconds,
        wakes,
        failed_wakes: 0,
        waits: wakes,
        waited_milliseconds: wakes * 5_000,
        longest_wait_milliseconds: wakes * 5_000,
    };
    Entry { tally, kept_awake_by: cause.into() }
}

fn day(of_march: u8, apps: &[(&str, Entry)]) -> Day {
    let apps = apps.iter().map(|(key, entry)| (ObjectKey::parse(key).unwrap(), entry.clone()));
    Day { apps: apps.collect(), ..Day::empty(format!("2026-03-{of_march:02}").parse().unwrap()) }
}

fn report(days: impl IntoIterator<Item = Day>, prices: Option<&str>) -> Report {
    report_since("30d", days, prices)
}

fn report_since(since: &str, days: impl IntoIterator<Item = Day>, prices: Option<&str>) -> Report {
    let mut totals = Totals::new(Since::parse(since, now()).unwrap());
    days.into_iter().for_each(|day| totals.add(day));
    totals.report(None, prices.map(|text| text.parse().unwrap()))
}

#[test]
fn a_stored_record_is_read_whole_and_written_back_unchanged() {
    let apps = "shop,web,86400,3600,7200000,14745600,3600,1,0,1,5000,5000,\"a \"\"b\"\",\nc\"\n";
    let fields = [
        ("date", "2026-03-10"),
        ("countedUntil", NOW),
        ("prices", "cpu=0.5,memory=0,gpu=2,currency=€"),
        ("apps", apps),
    ];
    let data = BTreeMap::from(fields.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let read = Day::from_data(&data).unwrap();
    assert_eq!(read.apps, day(10, &[("shop/web", entry(1, "a \"b\",\nc"))]).apps);
    assert_eq!(read.into_data().unwrap(), data);
    assert_eq!(record_name("savings", utc_date(now())), "savings-47");
}

#[test]
fn no_period_is_counted_twice() {
    let at = |minute: u64| now() + Duration::from_secs(60 * minute);
    let added = day(10, &[("shop/web", entry(1, ""))]).apps;
    let mut stored = day(10, &[]);
    let outcomes =
        [(0, 1), (0, 1), (0, 2), (1, 2), (5, 6)].map(|(from, to)| stored.add(at(from)..at(to), &added));
    assert_eq!(outcomes, [true, false, false, true, true]);
    assert_eq!(stored.apps.values().next().unwrap().tally.wakes, 3);
    assert_eq!(report([stored.clone(), stored], None).total.wakes, 3);
}

#[test]
fn days_add_up_for_each_app_and_namespace_and_prices_make_money() {
    let days = [
        day(9, &[("shop/web", entry(10, "")), ("shop/api", entry(20, "")), ("gone/web", entry(1, ""))]),
        day(10, &[("shop/web", entry(12, ""))]),
    ];
    let report = report(days, Some("cpu=0.5, Memory = 0.25,gpu=3,currency=EUR"));
    let lines = report.namespaces.iter().chain(&report.apps);
    let money = Vec::from_iter(lines.map(|line| format!("{} {}", line.label(), line.figures.money.unwrap())));
    assert_eq!(money, ["shop 210", "gone 5", "shop/web 110", "shop/api 100", "gone/web 5"]);
    let cells = Vec::from_iter(report.total.cells(report.prices.as_ref()).into_iter().map(|(_, cell)| cell));
    assert_eq!(cells, ["43h (45%)", "86.00", "172", "43.00", "4", "5.0s", "5.0s", "215.00 EUR"]);
    let csv = report.to_csv().unwrap();
    assert_eq!(csv.lines().nth(1), Some("shop,web,48.0,22.0,44.0,88.0,22.0,2,0,5.0,5.0,110.0,"));
}

#[test]
fn an_app_never_sleeps_if_it_still_exists_and_has_not_since_yesterday() {
    let awake = || entry(0, "a poller");
    let slept = || entry(3, "");
    let new = Entry { tally: Tally { observed_seconds: 60, ..Tally::default() }, ..awake() };
    let days = [
        day(8, &[("a/lately", slept()), ("a/gone", awake())]),
        day(9, &[("a/lately", awake()), ("a/nightly", slept()), ("a/gone", awake())]),
        day(10, &[("a/lately", awake()), ("a/nightly", awake()), ("a/new", new)]),
    ];
    for (since, count, hours_asleep) in [("30d", 4, 6.0), ("0d", 3, 0.0)] {
        let Report { apps, total, .. } = report_since(since, days.clone(), None);
        let named = Vec::from_iter(apps.iter().filter(|app| app.kept_awake_by.is_some()).map(Line::label));
        assert_eq!((named, apps.len(), total.asleep_hours), (vec!["a/lately".into()], count, hours_asleep));
    }
}

#[test]
fn a_full_record_merges_the_largest_namespace_first_and_keeps_every_sum() {
    let long = "x".repeat(60);
    for (namespace_of, kept) in [((|_| 0) as fn(u64) -> u64, 3), (|number| number, 1)] {
        let mut full = day(10, &[("shop/web", entry(1, "")), ("shop/api", entry(1, ""))]);
        let key =
            |number| ObjectKey::new(&format!("{long}{}", namespace_of(number)), &format!("{long}{number}"));
        full.apps.extend((0..6_000).map(|number| (key(number), entry(1, ""))));
        let read = Day::from_data(&full.into_data().unwrap());
        let report = report([read.unwrap()], None);
        assert_eq!((report.total.wakes, report.apps.len()), (6_002, kept));
    }
}

#[test]
fn a_period_or_a_price_that_cannot_be_read_says_why() {
    let since = |text| Since::parse(text, now()).map(|since| since.0.to_string());
    for (text, date) in [
        ("30d", "2026-02-08"),
        ("1w", "2026-03-03"),
        ("13h", "2026-03-09"),
        ("90d", "2025-12-10"),
        ("2026-03-10", "2026-03-10"),
    ] {
        assert_eq!(since(text).unwrap(), date);
    }
    for (text, cause) in [
        ("91d", "kept for 90 days"),
        ("65535w", "kept for"),
        ("30", "like 30d"),
        ("-1h", "like 30d"),
        ("2027-01-01", "future"),
    ] {
        assert!(since(text).unwrap_err().contains(cause), "{text}");
    }
    for text in ["", "cpu=0,03", "cpu=-1", "cpu=NaN", "disk=1"] {
        assert!(text.parse::<Prices>().unwrap_err().contains("write prices like"), "{text}");
    }
}
