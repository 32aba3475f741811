//! `ringwire bench`: throughput and latency.

mod generator;
mod local;
mod pace;
mod plan;
mod progress;
mod rate;
mod report;
mod run;
mod sweep;
mod tally;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use ringwire::{Backend, RuntimeSettings};

use self::local::{Server, Servers};
use self::plan::{Shape, Workload};
use self::rate::Rate;
use self::report::{Outputs, Report, Section, Series};
use self::run::{Load, Run, Runner};
use self::sweep::{Sweep, Verdict};
use crate::flags::{self, misuse};
use crate::process::{self, Interrupts};
use crate::request::{Request, RequestFlags};
use crate::target::{Dial, Scheme, Url};
use crate::text;

/// Measure throughput and latency
///
/// With a URL it loads that server, by default with the echo request of `ringwire serve`. Without
/// one it starts a server of its own on each back end and compares them: on a standard set of
/// workloads, or on the one that the flags describe. Ctrl-C stops early and still reports.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Bench {
    /// rocketmq://HOST:PORT or dubbo://HOST:PORT/SERVICE; several hosts take commas
    url: Option<Url>,
    /// How the generator talks to the kernel; without a URL, the one server to measure
    #[arg(long, value_parser = flags::backend(), default_value = "auto")]
    backend: Backend,
    /// Threads that generate load; without a URL, also those of each server
    #[arg(long, value_name = "N", value_parser = flags::positive, default_value = "1")]
    cores: usize,
    /// Keep the generator polling this long before it sleeps, for finer pacing
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    busy_poll: Option<Duration>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    request: RequestFlags,
    /// A reply code that counts as a success; may be repeated
    #[arg(
        long,
        value_name = "CODE",
        default_value = "0",
        allow_negative_numbers = true
    )]
    #[arg(help_heading = "RocketMQ request")]
    expect_code: Vec<i32>,
    #[command(flatten)]
    dial: Dial,

    /// Print the report as JSON
    #[arg(long, help_heading = "Report")]
    json: bool,
    /// Also write the latencies as an HdrHistogram log, in nanoseconds
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    hdr: Option<PathBuf>,
    /// Also write a self-contained page with charts
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    html: Option<PathBuf>,
}

impl Bench {
    pub fn run(self) -> anyhow::Result<()> {
        let workloads = self.shape.workloads(self.url.as_ref(), &self.request)?;
        if self.expect_code != [0] && workloads.iter().any(|load| load.scheme != Scheme::RocketMq) {
            return Err(misuse("--expect-code needs a rocketmq:// URL"));
        }
        let outputs = Outputs::check(self.json, self.hdr.clone(), self.html.clone())?;
        if cfg!(debug_assertions) {
            text::remark("warning: this is a debug build; build with --release to measure");
        }
        process::raise_descriptor_limit();
        process::supervise(async {
            let mut runner = self.runner()?;
            let (mut report, servers) = self.prepare()?;
            let ended = self
                .measure(&mut runner, &workloads, &servers, &mut report)
                .await;
            drop(servers);
            // What was measured before a fault or an interrupt is still worth having.
            if report.runs().next().is_some() {
                outputs.write(&report)?;
            }
            ended?;
            self.judge(&report)
        })
    }

    fn runner(&self) -> anyhow::Result<Runner> {
        let mut settings = RuntimeSettings::default();
        settings.cores = 1;
        flags::set(&mut settings.busy_poll, self.busy_poll);
        // Servers are compared under the same generator.
        flags::set(
            &mut settings.backend,
            self.url.as_ref().map(|_| self.backend),
        );
        Ok(Runner {
            settings,
            cores: self.cores,
            expected: self.expect_code.clone(),
            interrupts: Interrupts::catch()?,
            interrupted: false,
        })
    }

    /// An empty report, and our own servers if they are needed.
    fn prepare(&self) -> anyhow::Result<(Report, Vec<Server>)> {
        let mut report = Report {
            sweep: self.shape.sweep,
            ..Report::default()
        };
        if let Some(url) = &self.url {
            report.subject = url.to_string();
            return Ok((report, Vec::new()));
        }
        let max_frame = self
            .dial
            .max_frame
            .map(|bytes| format!("--max-frame={bytes}"));
        let servers = Servers::start(self.backend, self.cores, max_frame.as_slice())?;
        let cores = text::counted(self.cores, "core");
        let place = if servers.apart {
            "apart from"
        } else {
            "sharing CPUs with"
        };
        report.subject = format!("ringwire serve on loopback, {cores}, {place} the generator");
        (report.local, report.skipped) = (true, servers.skipped);
        Ok((report, servers.running))
    }

    /// The back ends take turns at each workload, so that a noisy spell does not fall on one alone.
    async fn measure(
        &self,
        runner: &mut Runner,
        workloads: &[Workload],
        servers: &[Server],
        report: &mut Report,
    ) -> anyhow::Result<()> {
        for (index, workload) in workloads.iter().enumerate() {
            let mut targets: Vec<_> = self.url.iter().map(|url| (url.clone(), None)).collect();
            for server in servers {
                targets.push((Url::of(workload.scheme, &server.address), Some(server)));
            }
            for (turn, (url, server)) in targets.into_iter().enumerate() {
                let mut request = Request::new(&url, &workload.request, &self.dial)?;
                request.settings.calls.max_calls = workload.load.depth;
                request.settings.calls.max_bytes = u32::MAX as usize;
                if !url.hosts.contains([',', ';']) {
                    request.settings.retries = 0;
                }
                if turn == 0 {
                    let title = workload.title(&request, self.shape.sweep);
                    report.sections.push(Section {
                        title,
                        series: Vec::new(),
                    });
                }
                let name = server.map_or(url.hosts.clone(), |server| server.backend.to_string());
                let title = match workloads.len() {
                    1 => name.clone(),
                    all => format!("[{}/{all}] {name:<11}", index + 1),
                };
                let mut runs = Vec::new();
                let turn = Turn {
                    title,
                    request,
                    server,
                };
                let ended = turn
                    .take(runner, workload.load, self.shape.sweep, &mut runs)
                    .await;
                report.add(Series { name, runs });
                if ended.is_err() || runner.interrupted {
                    return ended;
                }
            }
        }
        Ok(())
    }

    fn judge(&self, report: &Report) -> anyhow::Result<()> {
        if report.runs().next().is_none() {
            bail!("interrupted before the warm-up was over");
        }
        for Series { name, runs } in report.series() {
            if runs.iter().all(|run| run.tally.ok == 0) {
                let mut replies = runs[0].tally.replies.values();
                let hint = match replies.any(|group| group.label.starts_with("code")) {
                    true => "\nIf that is the reply you meant to measure, pass --expect-code.",
                    false => "",
                };
                bail!(
                    "no call to {name} succeeded; {}{hint}",
                    runs[0].main_fault()
                );
            }
            if let Some(limit) = report.sweep
                && sweep::best(runs, limit).is_none()
            {
                bail!(
                    "{name} kept p99 under {} at no rate that was tried",
                    text::time(limit)
                );
            }
        }
        Ok(())
    }
}

/// One server's turn at one workload.
struct Turn<'a> {
    title: String,
    request: Request,
    server: Option<&'a Server>,
}

impl Turn<'_> {
    /// One run, or the steps of a sweep.
    async fn take(
        &self,
        runner: &mut Runner,
        mut load: Load,
        sweep: Option<Duration>,
        runs: &mut Vec<Run>,
    ) -> anyhow::Result<()> {
        let (Some(limit), Some(first)) = (sweep, load.rate) else {
            runs.extend(self.run(runner, &self.title, load).await?);
            return Ok(());
        };
        let mut sweep = Sweep::starting_at(first.rounded_up());
        while let Some(rate) = sweep.rate().filter(|_| !runner.interrupted) {
            load.rate = Some(Rate::whole(rate));
            let title = format!("{} at {}/s", self.title, text::count(rate));
            if let Some(run) = self.run(runner, &title, load).await? {
                sweep.learn(Verdict::of(&run, limit));
                runs.push(run);
            }
        }
        Ok(())
    }

    /// None if it was interrupted during the warm-up.
    async fn run(
        &self,
        runner: &mut Runner,
        title: &str,
        load: Load,
    ) -> anyhow::Result<Option<Run>> {
        let cpu_time = || self.server.and_then(Server::cpu_time);
        let before = cpu_time();
        let mut run = runner.run(title, &self.request, load).await?;
        let used = cpu_time().zip(before).map(|(after, before)| after - before);
        let used = used.filter(|used| !used.is_zero() && run.served > 0);
        run.server_cpu = used.map(|used| used.div_f64(run.served as f64));
        Ok(Some(run).filter(|run| !run.measured.is_zero()))
    }
}

const EXAMPLES: &str = "Examples:
  ringwire bench
  ringwire bench rocketmq://127.0.0.1:10911 --connections 4 --depth 64
  ringwire bench rocketmq://127.0.0.1:9876 --code 105 --ext topic=orders --rate 10k --html out.html
  ringwire bench rocketmq://127.0.0.1:10911 --sweep 1ms
  ringwire bench dubbo://127.0.0.1:20880/com.example.Greeter --method greet --arg 'String:\"Bo\"'";
