//! The servers and generators as child processes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::load::Tally;
use crate::peer::Peer;
use crate::workload::Workload;

/// The two CPUs in use.
#[derive(Clone, Copy)]
pub struct Cpus {
    server: usize,
    generator: usize,
}

impl Cpus {
    pub fn choose() -> Result<Self> {
        let allowed = sched_getaffinity(Pid::this())?;
        let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        let (server, generator) = cpus
            .next()
            .zip(cpus.next())
            .context("this needs two CPUs")?;
        Ok(Self { server, generator })
    }
}

fn pinned_to(cpu: usize) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &cpu.to_string()]);
    command
}

/// A server, which is stopped outside its turns so that its background work disturbs no other.
pub struct Server {
    process: Process,
    pub port: u16,
}

impl Server {
    pub fn start(peer: &Peer, workload: &Workload, cpus: Cpus) -> Result<Self> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let path = format!("target/compare/{}.log", peer.name);
        let log = File::create(&path)?;
        let line = format!("exec {}", peer.command(workload, address.port()));
        let mut command = pinned_to(cpus.server);
        command.args(["sh", "-c", &line]);
        let mut process = Process(command.stdout(log.try_clone()?).stderr(log).spawn()?);

        let deadline = Instant::now() + Duration::from_secs(120);
        while !fs::read_to_string(&path)?
            .lines()
            .any(|line| line.starts_with("listening"))
            || TcpStream::connect(address).is_err()
        {
            let starting = process.0.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(starting, "it did not start; see {path}");
            sleep(Duration::from_millis(10));
        }
        let port = address.port();
        Ok(Self { process, port })
    }

    pub fn turn<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        kill(self.pid(), Signal::SIGCONT)?;
        let outcome = work();
        kill(self.pid(), Signal::SIGSTOP)?;
        outcome
    }

    /// The user and system time of all its threads, after a pause in which they can go to sleep.
    /// The kernel's count lags for a thread that is running.
    pub fn cpu_time(&self) -> Result<Duration> {
        sleep(Duration::from_millis(2));
        Ok(clock_getcpuclockid(self.pid())?.now()?.into())
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let mut words = status.split_whitespace();
        words.find(|&word| word == "VmRSS:");
        Ok(words.next().context("it has ended")?.parse::<f64>()? / 1024.0)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.0.id() as i32)
    }
}

/// A closed-loop generator, which keeps its connections between bursts.
pub struct Generator {
    orders: ChildStdin,
    tallies: BufReader<ChildStdout>,
    process: Process,
}

impl Generator {
    pub fn start(peer: &Peer, workload: &Workload, port: u16, cpus: Cpus) -> Result<Self> {
        let mut child = pinned_to(cpus.generator)
            .arg(std::env::current_exe()?)
            .args(["load", peer.name, workload.name, &port.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        Ok(Self {
            orders: child.stdin.take().expect("it is piped"),
            tallies: BufReader::new(child.stdout.take().expect("it is piped")),
            process: Process(child),
        })
    }

    pub fn burst(&mut self, length: Duration) -> Result<Tally> {
        let mut line = String::new();
        if writeln!(self.orders, "{}", length.as_millis()).is_err()
            || self.tallies.read_line(&mut line)? == 0
        {
            let stderr = self
                .process
                .0
                .stderr
                .take()
                .context("it has failed before")?;
            bail!("{}", io::read_to_string(stderr)?.trim());
        }
        Ok(serde_json::from_str(&line)?)
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
