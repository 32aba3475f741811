//! A Java peer as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// The line of Dubbo under test, such as `3.3`.
pub fn line() -> String {
    std::env::var("DUBBO_LINE").expect("ci/interop/dubbo.sh runs this test")
}

pub struct Jvm {
    child: Child,
    output: Receiver<String>,
}

impl Jvm {
    /// `arguments` are any options, the main class and its own.
    pub fn start(arguments: &[&str]) -> Self {
        let file = std::env::var("JAVA_ARGUMENTS").expect("ci/interop/dubbo.sh runs this test");
        let (reader, writer) = std::io::pipe().unwrap();
        let child = Command::new("java")
            .args([
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                &format!("@{file}"),
            ])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (lines, output) = mpsc::channel();
        std::thread::spawn(move || {
            for line in BufReader::new(reader).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                // The harness shows this only if the test fails.
                println!("java: {}", &line[..line.floor_char_boundary(600)]);
                _ = lines.send(line);
            }
        });
        Self { child, output }
    }

    /// Waits for a line that starts with `word`.
    #[track_caller]
    pub fn expect(&self, word: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(150);
        loop {
            match self.output.recv_timeout(deadline - Instant::now()) {
                Ok(line) if line.starts_with(word) => return line,
                Ok(_) => {}
                Err(why) => panic!("Java never said {word:?}: {why}"),
            }
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Ends its input, which asks it to finish.
    pub fn dismiss(&mut self) {
        self.child.stdin = None;
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
