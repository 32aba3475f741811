use std::io::{self, Write};
use std::str::FromStr;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, future};

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use tokio::task::LocalSet;

use super::epoll::Epoll;
use super::readiness::Readiness;
use super::{Alarm, Completion, Driver, Received, RingSize, Socket, tokio_uring, uring};
use crate::Error;
use crate::activity::Activity;
use crate::buffer::Buffers;

/// How a runtime talks to the kernel. All back ends behave the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Backend {
    /// The first of [`Backend::ALL`] that works, found by trying them.
    #[default]
    Auto,
    /// An io_uring of our own on each core, receiving from a buffer ring. Needs Linux 6.0.
    Uring,
    /// io_uring through the `tokio-uring` crate, with registered buffers. Needs Linux 5.11.
    TokioUring,
    /// epoll, which works everywhere.
    Epoll,
}

impl Backend {
    /// The real back ends, in order of preference.
    pub const ALL: &[Self] = &[Self::Uring, Self::TokioUring, Self::Epoll];

    /// The name used in flags, settings and logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::TokioUring => "tokio-uring",
            Self::Epoll => "epoll",
        }
    }

    /// Builds this back end's executor on the calling thread, proves that its driver can receive,
    /// and runs `work` on both.
    pub(crate) fn run(
        self,
        size: RingSize,
        buffers: &Buffers,
        activity: &Activity,
        work: impl Work,
    ) -> io::Result<()> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder
            .enable_all()
            .event_interval(TASKS_PER_LOOK)
            .thread_name("ringwire-spare")
            .max_blocking_threads(BLOCKING_THREADS);
        match self {
            Self::Uring => {
                let executor = builder
                    .on_thread_unpark(crate::context::wake_sleeper)
                    .build()?;
                executor.block_on(with_tasks(activity, async {
                    let driver = size.shrinking(|size| uring::Uring::new(size, buffers))?;
                    prove_and_run(driver, work).await
                }))
            }
            Self::TokioUring => {
                let (executor, size) = size.shrinking(tokio_uring::executor)?;
                let result = executor.block_on(with_tasks(activity, async {
                    prove_and_run(tokio_uring::TokioUring::new(size, buffers)?, work).await
                }));
                executor.block_on(tokio_uring::settle());
                result
            }
            Self::Epoll | Self::Auto => builder.build()?.block_on(with_tasks(activity, async {
                prove_and_run(Readiness::new(Epoll::new()?, buffers), work).await
            })),
        }
    }

    /// One line on why [`Self::run`] failed, and what to do about it.
    pub(crate) fn explain(self, error: &io::Error) -> String {
        let advice = match error.raw_os_error() {
            _ if self == Self::Epoll => String::new(),
            Some(libc::EPERM | libc::EACCES) => "; io_uring is forbidden here, usually by a \
                container's seccomp profile (Docker's default) or by the sysctl \
                kernel.io_uring_disabled"
                .into(),
            Some(libc::ENOSYS) => {
                "; the kernel has no io_uring, or a seccomp profile or sandbox hides it".into()
            }
            Some(libc::ENOMEM) => format!(
                "; rings count against locked memory, and RLIMIT_MEMLOCK is {}: raise it (ulimit -l)",
                getrlimit(Resource::Memlock)
                    .current
                    .map_or("unlimited".into(), |bytes| format!("{} KiB", bytes >> 10)),
            ),
            Some(libc::EINVAL | libc::EOPNOTSUPP) => format!(
                "; the kernel lacks a ring feature that came by Linux {}",
                if self == Self::Uring { "6.0" } else { "5.11" },
            ),
            _ => String::new(),
        };
        format!("the {self} back end does not work: {error}{advice}")
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut known = Self::ALL.iter().copied().chain([Self::Auto]);
        known
            .find(|backend| backend.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::Config("expected auto, uring, tokio-uring or epoll".into()))
    }
}

/// What a core does with its driver.
pub(crate) trait Work {
    async fn run(self, driver: impl Driver + 'static, alarm: Alarm);
}

async fn with_tasks<F: Future>(activity: &Activity, main: F) -> F::Output {
    activity.measure(LocalSet::new().run_until(main)).await
}

async fn prove_and_run(mut driver: impl Driver + 'static, work: impl Work) -> io::Result<()> {
    tokio::time::timeout(TRIAL_TIMEOUT, prove(&mut driver)).await??;
    work.run(driver, Alarm::new()?).await;
    Ok(())
}

/// Vendor kernels backport unevenly, so only a byte that really arrives counts as support.
async fn prove(driver: &mut impl Driver) -> io::Result<()> {
    let (ours, mut theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    driver.attach(0, Socket::Kernel(ours.into()))?;
    driver.keep_receiving(0);
    theirs.write_all(b"?")?;
    let mut arrived = Vec::new();
    while let Completion::Received(_, received) =
        future::poll_fn(|cx| driver.poll(cx).map_or(Poll::Pending, Poll::Ready)).await
    {
        if let Received::Bytes(bytes) | Received::More(bytes) = &received {
            arrived.extend_from_slice(bytes);
        }
        match received {
            Received::More(_) => {
                driver.stop_receiving(0);
                // One that has run out of buffers goes on as a single receive, which only this ends.
                theirs.shutdown(std::net::Shutdown::Write)?;
            }
            Received::Failed(error) => return Err(error),
            _ => break,
        }
    }
    driver.detach(0);
    match &arrived[..] {
        b"?" => Ok(()),
        _ => Err(io::Error::other("a trial receive returned the wrong bytes")),
    }
}

const TRIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Each core's threads for name look-ups and users' `spawn_blocking`, started on demand. tokio-uring builds its
/// own runtime, which has tokio's limit of 512.
const BLOCKING_THREADS: usize = 32;
/// How many tasks of `tokio::spawn` may run before the core looks at its sockets again. Their calls leave
/// in one send, which costs as much as thirty calls. tokio-uring keeps tokio's 61.
const TASKS_PER_LOOK: u32 = 128;
