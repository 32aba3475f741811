//! The live view, drawn by the main thread, which generates no load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::run::Load;
use super::tally::Gauges;
use crate::text;

/// Shows nothing unless stderr is a terminal, and leaves nothing behind.
pub struct Progress {
    bar: ProgressBar,
    load: Load,
}

impl Progress {
    pub fn new(title: &str, load: Load) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:16.cyan/dim} {wide_msg}");
        let bar = ProgressBar::new((load.warmup + load.duration).as_millis() as u64)
            .with_style(style.expect("the template is valid").progress_chars("━╸─"))
            .with_finish(ProgressFinish::AndClear)
            .with_prefix(title.to_owned());
        bar.set_message("connecting");
        Self { bar, load }
    }

    /// Never returns.
    pub async fn follow(&self, origin: Instant, cores: &[Arc<Gauges>]) {
        if self.bar.is_hidden() {
            return std::future::pending().await;
        }
        let ok = || cores.iter().map(|core| core.ok.load(Relaxed)).sum::<u64>();
        loop {
            let (before, since) = (ok(), Instant::now());
            tokio::time::sleep(Duration::from_millis(250)).await;
            let rate = (ok() - before) as f64 / since.elapsed().as_secs_f64();
            let p99 = cores.iter().map(|core| core.p99.load(Relaxed)).max();
            let not_ok: u64 = cores.iter().map(|core| core.not_ok.load(Relaxed)).sum();

            let mut message = format!("{}/s", text::rate(rate.round()));
            match (origin.elapsed(), p99) {
                (time, _) if time < self.load.warmup => message += ", warming up",
                (time, _) if time > self.load.warmup + self.load.duration => {
                    message += ", finishing"
                }
                (_, Some(p99 @ 1..)) => message += &format!(", p99 {}", text::nanos(p99 as f64)),
                _ => {}
            }
            if not_ok > 0 {
                message += &format!(", {} not ok", text::count(not_ok));
            }
            self.bar.set_message(message);
            self.bar.set_position(origin.elapsed().as_millis() as u64);
        }
    }
}
