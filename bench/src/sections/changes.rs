//! Latency through a join, a leave, a crash and a large move.

use super::Section;
use crate::{
    data::{Data, Figures, figures},
    lab::{
        changes::{self, BEFORE, Call, Change, RATE},
        moves::Cargo,
    },
    output::{Lines, Scale},
};

const SMALL: Cargo = Cargo { keys: 100_000, bytes: 64 };
const LARGE: Cargo = Cargo { keys: 100_000, bytes: 16 << 10 };
const CASES: [(&str, Cargo, Change); 4] = [
    ("a join", SMALL, Change::Join),
    ("a leave", SMALL, Change::Leave),
    ("a crash", SMALL, Change::Crash),
    ("a leave with 500 MiB", LARGE, Change::Leave),
];
const WINDOWS_A_SECOND: f64 = 10.0;

fn millis_at<'a>(calls: impl IntoIterator<Item = &'a Call>, quantile: f64) -> f64 {
    let mut latencies = Vec::from_iter(calls.into_iter().map(|call| call.latency));
    latencies.sort_unstable();
    latencies[((latencies.len() - 1) as f64 * quantile) as usize].as_secs_f64() * 1e3
}

fn summary(calls: &[Call]) -> Figures {
    let after = || calls.iter().filter(|call| call.due >= 0.0);
    let count = |has_state| after().filter(|call| call.has_state == has_state).count() as f64;
    figures([
        ("p50_ms", millis_at(after(), 0.5)),
        ("p99_ms", millis_at(after(), 0.99)),
        ("worst_ms", millis_at(after(), 1.0)),
        ("failed", count(None)),
        ("without_state", count(Some(false))),
    ])
}

pub const CHANGES: Section = Section {
    name: "changes",
    title: "Latency through a join, a leave, a crash and a large move",
    needs: &[],
    measure: |lab| {
        let mut data = Data::default();
        for (name, cargo, change) in lab.sweep_rounds().flat_map(|_| CASES) {
            let mut calls = changes::watch(lab, cargo, change)?;
            calls.sort_by(|a, b| a.due.total_cmp(&b.due));
            let window =
                |call: &Call| ((call.due + BEFORE.as_secs_f64()) * WINDOWS_A_SECOND).floor();
            // The last window may hold only a few calls.
            let windows = calls.chunk_by(|a, b| window(a) == window(b));
            for calls in windows.filter(|calls| calls.len() >= 100) {
                let end = (window(&calls[0]) + 1.0) / WINDOWS_A_SECOND;
                data.push(name, end, figures([("window_p99_ms", millis_at(calls, 0.99))]));
            }
            data.push(name, 0.0, summary(&calls));
        }
        Ok(data)
    },
    render: |data, page| {
        page.text(&format!(
            "Three nodes with a stateful handler hold 100,000 keys of 64 bytes, or of 16 KiB in the \
             last row, and a sealed client asks for {RATE} a second. After half a second a fourth \
             node starts, or one gets SIGTERM or SIGKILL. The table is of the requests that were due \
             in the 2.5 s after that. Nothing is pinned. Up to three rounds."
        ));
        let columns = [
            ("p50, ms", "p50_ms"),
            ("p99, ms", "p99_ms"),
            ("Worst, ms", "worst_ms"),
            ("Failed", "failed"),
            ("Found their state gone", "without_state"),
        ];
        page.series_table(data, &columns);
        let (x, y) = (
            ("seconds; the change comes at 0.5", Scale::Linear),
            ("p99 of each 100 ms, in ms", Scale::Log),
        );
        let series = Lines::of(data, "window_p99_ms");
        page.lines("changes", Lines { title: "Latency through a change", x, y, series });
    },
};
