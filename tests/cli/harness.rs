use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use ringwire::rocketmq::Router;
use ringwire::{Runtime, RuntimeSettings, Server, ServerBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::support::{self, eventually};

/// The command, with these words as its arguments.
pub fn ringwire(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringwire"));
    command.args(words.split_whitespace()).env_clear();
    command
}

pub fn run(words: &str) -> Ended {
    Running::start(&mut ringwire(words)).wait()
}

/// A process that ends with the test.
pub struct Running {
    child: Child,
    output: TempDir,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| fs::File::create(output.path().join(name)).unwrap();
        let command = command
            .stdin(Stdio::null())
            .stdout(file("out"))
            .stderr(file("err"));
        let child = command.spawn().unwrap();
        Self { child, output }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stderr(&self) -> String {
        String::from_utf8(self.read("err")).unwrap()
    }

    pub fn wait(mut self) -> Ended {
        eventually("the command ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        let (bytes, stderr) = (self.read("out"), self.stderr());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Ended {
            status: self.child.wait().unwrap().code(),
            stdout: String::from_utf8_lossy(&bytes).into(),
            bytes,
            stderr,
        }
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.output.path().join(name)).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub bytes: Vec<u8>,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, cause: &str) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        assert_has(&self.stderr, &[cause]);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }
}

/// `ringwire serve` on a free port.
pub struct Served {
    pub process: Running,
    pub line: String,
    pub address: SocketAddr,
}

impl Served {
    pub fn with(flags: &str) -> Self {
        Self::of(&mut ringwire(&format!(
            "serve --listen 127.0.0.1:0 {flags}"
        )))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        eventually("it listens", || {
            assert!(
                process.child.try_wait().unwrap().is_none(),
                "{}",
                process.stderr()
            );
            process.read("out").ends_with(b"\n")
        });
        let line = String::from_utf8(process.read("out")).unwrap();
        let address = line.split(' ').nth(2).unwrap().parse().unwrap();
        Self {
            process,
            line,
            address,
        }
    }
}

/// A server inside the test, for replies that `serve` never gives, and its URL.
pub fn scripted(router: Router) -> (Server, String) {
    let server = in_process(Server::builder().router(router));
    let url = format!("rocketmq://{}", server.local_addr());
    (server, url)
}

pub fn in_process(server: ServerBuilder) -> Server {
    let mut settings = RuntimeSettings::default();
    settings.cores = 1;
    support::start(&Runtime::new(settings).unwrap(), server)
}

/// A port that refuses connections, and that no one else can take meanwhile.
pub fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Writes a self-signed certificate for `localhost` and its key, and returns their paths.
pub fn identity(directory: &TempDir, name: &str) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    (
        write(directory, &format!("{name}.pem"), made.cert.pem()),
        write(
            directory,
            &format!("{name}.key"),
            made.signing_key.serialize_pem(),
        ),
    )
}

pub fn write(directory: &TempDir, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = path_in(directory, name);
    fs::write(&path, content).unwrap();
    path
}

pub fn path_in(directory: impl AsRef<Path>, name: &str) -> String {
    directory.as_ref().join(name).display().to_string()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// Clears the screen, sets a title, starts a C1 sequence, reverses the text, and opens a script.
pub const HOSTILE: &str = "\x1b[2J\x1b]0;x\x07\u{9b}1m\u{202e}\r<script>alert(1)</script>";

#[track_caller]
pub fn assert_harmless(text: &str) {
    let steers = |c: char| (c.is_control() && !"\n\t".contains(c)) || c == '\u{202e}';
    assert!(!text.contains(steers), "{text:?}");
}
