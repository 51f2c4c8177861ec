use super::*;

/// Follows the hours from midnight UTC of `date`, and returns their first periods in UTC.
fn periods(text: &str, date: &str, count: usize) -> Vec<String> {
    let hours: OfficeHours = text.parse().unwrap();
    let start: Timestamp = format!("{date}T00:00:00Z").parse().unwrap();
    let changes = std::iter::successors(hours.next_change(start), |time| hours.next_change(*time));
    let is_open = |time| hours.open_since(time).is_some();
    let changes = changes.filter(|time| is_open(*time) != is_open(*time - 1.second()));
    let changes = Vec::from_iter(changes.skip_while(|time| !is_open(*time)).take(2 * count));
    let show =
        |period: &[Timestamp]| format!("{} to {}", period[0].strftime("%a %R"), period[1].strftime("%a %R"));
    changes.chunks(2).map(show).collect()
}

#[test]
fn weekdays_leave_the_weekend_out() {
    assert_eq!(
        periods("Mon-Fri 08:00-18:00 Europe/Berlin", "2026-01-08", 3),
        ["Thu 07:00 to Thu 17:00", "Fri 07:00 to Fri 17:00", "Mon 07:00 to Mon 17:00"]
    );
}

#[test]
fn a_range_over_midnight_belongs_to_the_day_on_which_it_begins() {
    assert_eq!(
        periods("Fri,Sun 22:00-06:00 UTC", "2026-01-08", 3),
        ["Fri 22:00 to Sat 06:00", "Sun 22:00 to Mon 06:00", "Fri 22:00 to Sat 06:00"]
    );
    assert_eq!(periods("Sat-Mon 00:00-24:00 UTC", "2026-01-08", 1), ["Sat 00:00 to Tue 00:00"]);
    assert_eq!(periods("Wed 18:00-00:00 UTC", "2026-01-08", 2), ["Wed 18:00 to Thu 00:00"; 2]);
}

/// Berlin's clocks go from 02:00 to 03:00 on Sunday, 29 March 2026, at 01:00 UTC.
#[test]
fn hours_follow_the_clocks_forward() {
    let night = |times| periods(&format!("{times} Europe/Berlin"), "2026-03-28", 2);
    assert_eq!(night("08:00-18:00"), ["Sat 07:00 to Sat 17:00", "Sun 06:00 to Sun 16:00"]);
    assert_eq!(night("22:00-06:00"), ["Sat 21:00 to Sun 04:00", "Sun 20:00 to Mon 04:00"]);
    assert_eq!(night("02:30-04:00")[1], "Sun 01:00 to Sun 02:00");
    assert_eq!(night("01:30-02:30")[1], "Sun 00:30 to Sun 01:00");
    assert_eq!(night("02:10-02:50")[1], "Mon 00:10 to Mon 00:50");
}

/// They go from 03:00 back to 02:00 on Sunday, 25 October 2026, at 01:00 UTC.
#[test]
fn hours_follow_the_clocks_back_without_a_break() {
    let night = |times| periods(&format!("{times} Europe/Berlin"), "2026-10-24", 2);
    assert_eq!(night("08:00-18:00"), ["Sat 06:00 to Sat 16:00", "Sun 07:00 to Sun 17:00"]);
    assert_eq!(night("22:00-06:00")[0], "Sat 20:00 to Sun 05:00");
    assert_eq!(night("22:00-02:30")[0], "Sat 20:00 to Sun 01:30");
    assert_eq!(night("02:30-04:00")[1], "Sun 00:30 to Sun 03:00");
}

/// Santiago has no 00:00 on Sunday, 6 September 2026.
#[test]
fn a_day_without_a_midnight_begins_when_the_clocks_jump() {
    assert_eq!(periods("Sun 00:00-24:00 America/Santiago", "2026-09-04", 1), ["Sun 04:00 to Mon 03:00"]);
}

#[test]
fn hours_can_be_typed_in_many_ways() {
    let clean = periods("Mon-Fri 08:00-18:00 Europe/Berlin", "2026-01-08", 6);
    for text in [
        " monday – friday\u{a0}8:00 - 18:00  europe/berlin\n",
        "Mon, Tues, Wed-Thurs, FRI 08:00-18:00 Europe/Berlin",
        "Mon-Fri 08:00-12:00, 11:00-18:00 Europe/Berlin",
        "Mon 08:00-18:00; Tue-Fri 08:00-18:00, Etc/GMT-1",
    ] {
        assert_eq!(periods(text, "2026-01-08", 6), clean, "{text}");
    }
}

#[test]
fn a_mistake_is_named_beside_the_right_form() {
    for (text, cause) in [
        ("", "it is empty"),
        ("Mon-Fri 08:00-18:00", "it does not end in a time zone"),
        ("Mon-Fri 08:00-18:00 Europe/Berln", r#""Europe/Berln" is not a time zone"#),
        ("Mon-Fri 08:00-18:00 Etc/Unknown", "is not a time zone"),
        ("Mo-Fr 08:00-18:00 UTC", r#""Mo" is not a day"#),
        ("Mon-Fri 9-5 UTC", r#""9-5" is not a range of times"#),
        ("Mon-Fri 09:00-5:00 UTC", "would end the next morning"),
        ("Mon-Fri 08:00-24:30 UTC", "is not a range of times"),
        ("Mon-Fri 08:60-18:00 UTC", "is not a range of times"),
        ("Mon-Fri 08:00-08:00 UTC", "a whole day is 00:00-24:00"),
        ("08:00-18:00 Mon-Fri UTC", "a range of times has to follow the days"),
        ("UTC", "a range of times has to follow the days"),
        ("0 8 * * 1-5", "it does not end in a time zone"),
        (&"Mon ".repeat(100), "longer than 256 bytes"),
    ] {
        let message = text.parse::<OfficeHours>().unwrap_err().to_string();
        assert!(
            message.contains(cause) && message.contains("Mon-Fri 08:00-18:00 Europe/Berlin"),
            "{message}"
        );
    }
}
