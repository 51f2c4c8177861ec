//! A bar chart. Each figure has a scale of its own, since only its readings compare.

use super::Table;

const WIDTH: f64 = 680.0;
const BARS_START: f64 = 130.0;
const LONGEST_BAR: f64 = 460.0;
const LINE: f64 = 19.0;
const STYLE: &str = "svg{font:13px system-ui,sans-serif;fill:#24292f}.page{fill:#fff}.name{font-weight:600}\
    .ours{fill:#d9730d}.theirs{fill:#9aa4af}\
    @media(prefers-color-scheme:dark){svg{fill:#e6edf3}.page{fill:#0d1117}.theirs{fill:#59636e}}";

pub(super) fn draw(table: &Table) -> String {
    let mut y = 26.0;
    let title = escape(&table.title);
    let mut lines = vec![format!(r#"<text class="name" x="12" y="{y}" font-size="16">{title}</text>"#)];
    for figure in table.figures.iter().filter(|figure| figure.readings.len() > 1) {
        y += LINE * 1.6;
        lines.push(format!(r#"<text class="name" x="12" y="{y:.0}">{}</text>"#, escape(&figure.name)));
        let largest = figure.readings.iter().map(|reading| reading.value).fold(f64::MIN_POSITIVE, f64::max);
        for (index, reading) in figure.readings.iter().enumerate() {
            y += LINE;
            let length = LONGEST_BAR * reading.value.max(0.0) / largest;
            let class = if index == 0 { "ours" } else { "theirs" };
            let subject = escape(reading.subject);
            let value = figure.text(reading.value);
            lines.extend([
                format!(r#"<text x="{}" y="{y:.0}" text-anchor="end">{subject}</text>"#, BARS_START - 8.0),
                format!(r#"<rect class="{class}" x="{BARS_START}" y="{:.0}" width="{length:.0}" height="14" rx="2"/>"#, y - 12.0),
                format!(r#"<text x="{:.0}" y="{y:.0}">{value}</text>"#, BARS_START + length + 6.0),
            ]);
        }
    }
    let height = (y + LINE).round();
    let lines = lines.join("\n");
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="page" width="100%" height="100%"/>
{lines}
</svg>
"#
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
