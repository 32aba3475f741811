//! The servers that `bench` starts when it is given no URL.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use anyhow::Context;
use ringwire::{Backend, Runtime, RuntimeSettings};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// A server process for each back end that works.
pub struct Servers {
    pub running: Vec<Server>,
    /// Why the others do not.
    pub skipped: Vec<String>,
    /// Whether the servers and this process are on different CPUs.
    pub apart: bool,
}

impl Servers {
    /// If there are enough CPUs, this confines the calling thread to those that the servers lack.
    pub fn start(backend: Backend, cores: usize, flags: &[String]) -> anyhow::Result<Self> {
        let halves = halve_cpus().filter(|halves| halves[0].count() as usize >= cores);
        // Processes and threads inherit the affinity of the thread that starts them.
        let confine =
            |half: usize| halves.map_or(Ok(()), |cpus| sched_setaffinity(None, &cpus[half]));
        let (mut running, mut skipped) = (Vec::new(), Vec::new());
        confine(0)?;
        for &candidate in Backend::ALL {
            if ![Backend::Auto, candidate].contains(&backend) {
                continue;
            }
            let mut settings = RuntimeSettings::default();
            (settings.backend, settings.cores) = (candidate, cores);
            match Runtime::new(settings).map(|trial| trial.shutdown()) {
                Ok(()) => running.push(Server::start(candidate, cores, flags)?),
                Err(error) if backend == Backend::Auto => skipped.push(error.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        confine(1)?;
        anyhow::ensure!(!running.is_empty(), "{}", skipped.join(", and "));
        Ok(Self {
            running,
            skipped,
            apart: halves.is_some(),
        })
    }
}

/// `ringwire serve`, for as long as this lives.
pub struct Server {
    pub backend: Backend,
    pub address: String,
    process: Child,
}

impl Server {
    /// The CPU time that it has used, in the kernel and outside.
    pub fn cpu_time(&self) -> Option<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id())).ok()?;
        let times = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2);
        let ticks: u64 = times
            .map(|ticks| ticks.parse::<u64>().ok())
            .sum::<Option<_>>()?;
        Some(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
    }

    fn start(backend: Backend, cores: usize, flags: &[String]) -> anyhow::Result<Self> {
        let process = Command::new(env::current_exe()?)
            .args(["serve", "--listen", "127.0.0.1:0", "--end-with-parent"])
            .args(["--backend", backend.name(), "--cores", &cores.to_string()])
            .args(flags)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            // Ctrl-C is for the generator alone.
            .process_group(0)
            .spawn()
            .context("cannot start a server")?;
        let mut server = Self {
            backend,
            address: String::new(),
            process,
        };
        let mut line = String::new();
        if let Some(stdout) = server.process.stdout.take() {
            BufReader::new(stdout).read_line(&mut line)?;
        }
        let address = line.split(' ').nth(2);
        server.address = address
            .with_context(|| format!("the {backend} server did not start"))?
            .into();
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The CPUs that this process may use, in two halves, of which the first is not the larger.
fn halve_cpus() -> Option<[CpuSet; 2]> {
    let allowed = sched_getaffinity(None).ok()?;
    let mut halves = [CpuSet::new(); 2];
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    for (index, cpu) in cpus.enumerate() {
        halves[usize::from(index >= allowed.count() as usize / 2)].set(cpu);
    }
    Some(halves)
}
