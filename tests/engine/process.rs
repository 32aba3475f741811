//! For tests that change or count something that belongs to the whole process.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::support::skip;

/// Runs `test` in a process of its own: this binary again, with only the calling test selected.
pub fn alone(test: impl FnOnce()) {
    alone_while(|_| {}, test);
}

/// Like [`alone`], while this process does something to the other.
pub fn alone_while(meddle: impl FnOnce(&mut Child), test: impl FnOnce()) {
    const ALONE: &str = "RINGWIRE_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(ALONE, "1")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdout = child.stdout.take().unwrap();
    let mut report = String::new();
    thread::scope(|scope| {
        scope.spawn(|| stdout.read_to_string(&mut report));
        meddle(&mut child);
    });
    let passed = child.wait().unwrap().success() && report.contains(" 1 passed;");
    assert!(passed, "{report}");
}

/// What the process logs at level info and above.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub fn capture() -> Self {
        let log = Self::default();
        let writer = log.clone();
        let format = tracing_subscriber::fmt().with_ansi(false);
        format.with_writer(move || writer.clone()).init();
        log
    }

    /// The lines since the last call.
    pub fn take(&self) -> Vec<String> {
        let text = String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap();
        text.lines().map(String::from).collect()
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Raises the limit on open files, and says whether `count` fit.
pub fn may_open(count: u64) -> bool {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let enough = limit.current.is_none_or(|limit| limit >= count + 100);
    if !enough {
        skip(format_args!("{count} descriptors are over the limit"));
    }
    enough
}

pub fn descriptors() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn threads() -> usize {
    status("Threads:")
}

pub fn resident_bytes() -> usize {
    status("VmRSS:") << 10
}

fn status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|word| *word != field);
    words.nth(1).unwrap().parse().unwrap()
}
