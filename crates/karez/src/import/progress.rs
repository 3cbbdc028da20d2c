//! A bar on a terminal; in a log, a line now and then.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use karez_transfer::{Progress, counted};

use crate::console::Console;

const TICK: Duration = Duration::from_millis(100);
const LOG_INTERVAL: Duration = Duration::from_secs(30);
const TEMPLATE: &str = "{msg} [{wide_bar}] {human_pos} of about {human_len} rows, {rate}/s, {eta} left";

pub fn show_progress<T>(console: Console, progress: &Progress, work: impl FnOnce() -> T) -> T {
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
                _ = out.write_str(&counted(state.per_sec() as u64, "row"))
            };
            let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = ProgressBar::no_length().with_style(style.with_key("rate", rate).progress_chars("=> "));
            let mut logged = Instant::now();
            while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                progress.take_notes().into_iter().for_each(|note| bar.suspend(|| console.note(note)));
                let (rows, expected) = progress.rows();
                bar.set_length(expected.max(rows));
                bar.set_position(rows);
                bar.set_message(progress.activity());
                if bar.is_hidden() && logged.elapsed() >= LOG_INTERVAL {
                    logged = Instant::now();
                    console.note(format_args!(
                        "{}: {} so far, about {} left",
                        bar.message(),
                        counted(rows, "row"),
                        HumanDuration(bar.eta())
                    ));
                }
            }
            bar.finish_and_clear();
            progress.take_notes().into_iter().for_each(|note| console.note(note));
        });
        let outcome = work();
        drop(working);
        outcome
    })
}
