//! `ringwire doctor`: what this machine offers.

use std::{fs, thread};

use anyhow::bail;
use io_uring::{IoUring, Probe, opcode};
use ringwire::{Backend, Runtime, RuntimeSettings};
use rustix::process::{Resource, getrlimit};
use rustix::thread::sched_getaffinity;

use crate::{flags, text};

/// Show which back ends work here, and the limits that matter
#[derive(clap::Args)]
pub struct Doctor {
    /// Exit with status 1 unless this back end works
    #[arg(long, value_parser = flags::backend(), default_value = "auto")]
    backend: Backend,
}

impl Doctor {
    pub fn run(self) -> anyhow::Result<()> {
        let (mut rows, mut working) = (Vec::new(), Vec::new());
        for &backend in Backend::ALL {
            let verdict = match try_backend(backend) {
                Ok(()) => {
                    working.push(backend);
                    let chosen = if working.len() == 1 {
                        ", and is what auto chooses"
                    } else {
                        ""
                    };
                    format!("works{chosen}")
                }
                Err(error) => error.to_string(),
            };
            rows.push(vec![backend.to_string(), verdict]);
        }
        let system = rustix::system::uname();
        let (release, machine) = (system.release(), system.machine());
        text::emit(format!(
            "ringwire {} on Linux {}, {}\n\nBack ends\n{}\nRing features\n{}\nLimits\n{}",
            env!("CARGO_PKG_VERSION"),
            release.to_string_lossy(),
            machine.to_string_lossy(),
            text::table(&rows, 2),
            text::table(&ring_features(), 3),
            text::table(&limits(), 2),
        ))?;
        match self.backend {
            Backend::Auto if working.is_empty() => bail!("no back end works"),
            Backend::Auto => Ok(()),
            named if working.contains(&named) => Ok(()),
            named => bail!("the {named} back end does not work"),
        }
    }
}

/// Starts it on every core, as a server would, since a later ring can fail where the first did not.
fn try_backend(backend: Backend) -> Result<(), ringwire::Error> {
    let mut settings = RuntimeSettings::default();
    settings.backend = backend;
    Runtime::new(settings).map(|runtime| runtime.shutdown())
}

fn ring_features() -> Vec<Vec<String>> {
    let ring = match IoUring::new(2) {
        Ok(ring) => ring,
        Err(error) => return vec![vec![format!("none, since no ring can be made: {error}")]],
    };
    let mut probe = Probe::new();
    // A kernel too old to be asked supports none of what is asked about.
    _ = ring.submitter().register_probe(&mut probe);
    let builds = |setup: fn(&mut io_uring::Builder) -> &mut io_uring::Builder| {
        setup(&mut IoUring::builder()).build(2).is_ok()
    };
    let send_and_receive = [opcode::Send::CODE, opcode::Recv::CODE];
    let features = [
        (
            "send and receive",
            send_and_receive
                .iter()
                .all(|&code| probe.is_supported(code)),
            "5.6",
        ),
        (
            "no dropped completions",
            ring.params().is_feature_nodrop(),
            "5.5",
        ),
        ("fast poll", ring.params().is_feature_fast_poll(), "5.7"),
        (
            "submit all",
            builds(io_uring::Builder::setup_submit_all),
            "5.18",
        ),
        (
            "cooperative task run",
            builds(io_uring::Builder::setup_coop_taskrun),
            "5.19",
        ),
        (
            "single issuer",
            builds(io_uring::Builder::setup_single_issuer),
            "6.0",
        ),
    ];
    let row = |(name, found, since): (&str, bool, &str)| match found {
        true => vec![name.into(), "yes".into()],
        false => vec![name.into(), "no".into(), format!("came with Linux {since}")],
    };
    features.map(row).into()
}

fn limits() -> Vec<Vec<String>> {
    let rlimit = |resource, show: fn(u64) -> String| {
        let limit = getrlimit(resource);
        let [soft, hard] =
            [limit.current, limit.maximum].map(|n| n.map_or("unlimited".into(), show));
        format!("{soft}, hard limit {hard}")
    };
    let sysctl = |name| match fs::read_to_string(format!("/proc/sys/{name}")) {
        Ok(value) => value.trim().to_owned(),
        Err(_) => "unknown".into(),
    };
    let limits: [(&str, String, [&str; 2]); 5] = [
        (
            "locked memory",
            rlimit(Resource::Memlock, text::size),
            [
                "All cores share it for buffers and, on some kernels, rings. Both shrink to fit.",
                "Change: ulimit -l, systemd's LimitMEMLOCK=, docker --ulimit memlock=",
            ],
        ),
        (
            "descriptors",
            rlimit(Resource::Nofile, text::count),
            [
                "Each connection takes one. serve and bench go up to the hard limit.",
                "Change: ulimit -n, systemd's LimitNOFILE=, docker --ulimit nofile=",
            ],
        ),
        (
            "CPU quota",
            cpus(),
            [
                "By default there is one core for each usable CPU.",
                "Change: taskset, systemd's CPUQuota=, docker --cpus",
            ],
        ),
        (
            "accept backlog",
            sysctl("net/core/somaxconn"),
            [
                "When more connections than this wait to be accepted, further ones are delayed.",
                "Change: sysctl net.core.somaxconn",
            ],
        ),
        (
            "io_uring_disabled",
            sysctl("kernel/io_uring_disabled"),
            [
                "0 allows io_uring, 1 keeps it for kernel.io_uring_group, 2 forbids it.",
                "Change: sysctl kernel.io_uring_disabled",
            ],
        ),
    ];
    let rows = limits.into_iter().flat_map(|(name, value, advice)| {
        let advice = advice.map(|line| vec![String::new(), format!("  {line}")]);
        [vec![name.into(), value]].into_iter().chain(advice)
    });
    rows.collect()
}

fn cpus() -> String {
    let usable = thread::available_parallelism().map_or(1, usize::from);
    let allowed = sched_getaffinity(None).map_or(usable, |cpus| cpus.count() as usize);
    format!(
        "{} usable, of {allowed} in the affinity mask",
        text::counted(usable, "CPU")
    )
}
