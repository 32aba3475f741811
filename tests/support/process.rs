//! For tests that change or count something that belongs to the whole process.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use rustix::process::{Resource, getrlimit, setrlimit};

use super::{skip, status};

/// Runs `test` in a process of its own: this binary again, with only the calling test selected.
pub fn alone(test: impl FnOnce()) {
    alone_while(|_| {}, test);
}

/// Like [`alone`], while this process does something to the other.
pub fn alone_while(meddle: impl FnOnce(&mut Child), test: impl FnOnce()) {
    run_alone(Command::new(env::current_exe().unwrap()), meddle, test);
}

/// Like [`alone`], started by a shell script that has the test's command in `"$@"`. The script finds
/// a folder of its own in `$SCRATCH`, and the test is given the same.
pub fn alone_under(script: &str, test: impl FnOnce(&Path)) {
    let scratch = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", script, "sh"])
        .arg(env::current_exe().unwrap());
    shell.env("SCRATCH", scratch.path());
    run_alone(
        shell,
        |_| {},
        || test(env::var_os("SCRATCH").unwrap().as_ref()),
    );
}

/// Whether a shell command works here. If not, says that the test is skipped, also in CI.
pub fn can_run(command: &str) -> bool {
    let trial = || Command::new("sh").args(["-c", command]).output().unwrap();
    let works = env::var_os(ALONE).is_some() || trial().status.success();
    if !works {
        _ = writeln!(io::stderr(), "skipped: `{command}` fails here");
    }
    works
}

const ALONE: &str = "RINGWIRE_TEST_ALONE";

fn run_alone(mut command: Command, meddle: impl FnOnce(&mut Child), test: impl FnOnce()) {
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let mut child = command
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
