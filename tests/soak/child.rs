//! Other processes: this binary again, running the same test in another role.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::{env, io, panic, thread};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::PATIENCE;

/// A process that is killed when this is dropped.
pub struct Child {
    pub process: process::Child,
    pub link: Link,
}

impl Child {
    pub fn start(test: &str, role: &str) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let process = Command::new(env::current_exe()?)
            .args(["--exact", test, "--nocapture"])
            .env(ROLE, role)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        let link = Link(BufReader::new(ours));
        Ok(Self { process, link })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Lines of JSON between a parent and its child, on a socket that is the child's standard input.
pub struct Link(BufReader<UnixStream>);

impl Link {
    /// From here on a panic on any thread ends the process, so the parent learns even of one that
    /// the library would contain.
    pub fn to_parent() -> Result<Self> {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::exit(101);
        }));
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        Ok(Self(BufReader::new(socket.into())))
    }

    pub fn send(&mut self, message: impl Serialize) -> Result<()> {
        let line = serde_json::to_string(&message)? + "\n";
        let sent = self.0.get_mut().write_all(line.as_bytes());
        sent.context("the other process has ended")
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        let len = self.0.read_line(&mut line);
        let len = len.context("the other process does not answer")?;
        ensure!(len > 0, "the other process has ended");
        Ok(serde_json::from_str(&line)?)
    }
}

/// What this process is to be, unless it is the first.
pub fn role() -> Option<String> {
    env::var(ROLE).ok()
}

/// The harness names each test's thread after it.
pub fn test_name() -> String {
    thread::current().name().unwrap().to_owned()
}

const ROLE: &str = "RINGWIRE_SOAK_ROLE";
