//! Gives orders to `ci/peers/rocketmq/peer/Puppet.java`. All scenarios share one JVM, which ends
//! when this process does.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{self, Child, ChildStdout, Stdio};
use std::sync::{LazyLock, Mutex};

use bytes::Bytes;
use ringwire::rocketmq::{Command, Header};

use crate::report::{Report, java_name};

/// Keys of a `broker.conf`, and those that `ClientEnd.java` and `ServerEnd.java` read.
pub type Options<'a> = &'a [(&'a str, &'a str)];

/// A `NettyRemotingClient` or a `NettyRemotingServer`.
pub struct Java {
    id: String,
    header: Header,
}

impl Java {
    pub fn client(address: SocketAddr, options: Options) -> Self {
        Self::start(
            "client",
            Report::default().with("address", address),
            options,
        )
        .0
    }

    pub fn server(options: Options) -> (Self, SocketAddr) {
        let (server, report) = Self::start("server", Report::default(), options);
        (
            server,
            ([127, 0, 0, 1], report["port"].parse().unwrap()).into(),
        )
    }

    /// Sets the format of its requests.
    pub fn writing(mut self, header: Header) -> Self {
        self.header = header;
        self
    }

    /// `invokeSync`.
    #[track_caller]
    pub fn call(&self, request: &Command) -> Report {
        self.order("sync", Report::of_content(request)).unwrap()
    }

    /// An async call and the next outcome, which is the exception's text if there is no reply.
    pub fn try_call(&self, request: &Command) -> Result<Report, String> {
        self.order("async", Report::of_content(request))?;
        self.order("outcome", Report::default())
    }

    /// A call whose ext fields go through a `SendMessageRequestHeaderV2`.
    pub fn call_typed(&self, request: &Command) -> Report {
        let order = Report::of_content(request).with("typed", true);
        self.order("sync", order).unwrap()
    }

    /// `invokeAsync`. Returns the `call` field that its outcome will have.
    pub fn begin(&self, request: &Command) -> String {
        self.order("async", Report::of_content(request)).unwrap()["call"].into()
    }

    /// What the next callback was given.
    #[track_caller]
    pub fn outcome(&self) -> Report {
        self.order("outcome", Report::default()).unwrap()
    }

    /// `invokeOneway`.
    pub fn send(&self, request: &Command) {
        self.order("oneway", Report::of_content(request)).unwrap();
    }

    /// The next request that its mirror served.
    #[track_caller]
    pub fn received(&self) -> Report {
        self.order("received", Report::default()).unwrap()
    }

    fn start(kind: &str, order: Report, options: Options) -> (Self, Report) {
        let order = options
            .iter()
            .fold(order, |order, (key, value)| order.with(key, value));
        let report = ask(kind, order).unwrap();
        let (id, header) = (report["end"].into(), Header::Json);
        (Self { id, header }, report)
    }

    fn order(&self, verb: &str, order: Report) -> Result<Report, String> {
        ask(
            verb,
            order
                .with("end", &self.id)
                .with("header", java_name(self.header)),
        )
    }
}

/// Begins its `shutdown`.
impl Drop for Java {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.order("stop", Report::default()).unwrap();
        }
    }
}

/// RocketMQ's name for its release, such as `V4_9_8`.
pub fn release() -> String {
    ask("describe", Report::default()).unwrap()["release"].into()
}

/// The number that this release announces.
pub fn version() -> i32 {
    ask("describe", Report::default()).unwrap()["version"]
        .parse()
        .unwrap()
}

pub fn is_5x() -> bool {
    release().starts_with("V5")
}

/// `RemotingCommand.decode`.
pub fn decode(frame: Bytes) -> Result<Report, String> {
    ask("decode", Report::parse("", frame))
}

impl Report {
    /// The part that [`Report::of_content`] has too.
    pub fn content(&self) -> Self {
        let mut content = self.clone();
        let kept = |key: &str| matches!(key, "code" | "remark") || key.starts_with("ext.");
        content.fields.retain(|key, _| kept(key));
        content
    }
}

fn ask(verb: &str, order: Report) -> Result<Report, String> {
    static JVM: LazyLock<Mutex<Jvm>> = LazyLock::new(|| Jvm::start().into());
    // A fault of the JVM itself must not pass for a call that was refused.
    let report = JVM.lock().unwrap().exchange(&order.with("do", verb));
    let mut report = report.expect("a report from the JVM");
    report.fields.remove("error").map_or(Ok(report), Err)
}

struct Jvm {
    process: Child,
    reports: BufReader<ChildStdout>,
}

impl Jvm {
    fn start() -> Self {
        let home = std::env::var("PEER_DIR").expect("ci/interop/rocketmq.sh sets PEER_DIR");
        let hosts = format!("{home}/hosts");
        let node = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        std::fs::write(&hosts, format!("127.0.0.1 localhost {node}\n")).unwrap();
        let mut process = process::Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            // The JVM's own warnings would land among the reports.
            .args(["-Xlog:disable", "-Xlog:all=warning:stderr"])
            .arg(format!("-Djdk.net.hosts.file={hosts}"))
            .arg(format!("-Duser.home={home}"))
            .arg(format!("-Drocketmq.home.dir={home}"))
            .arg(format!("-Dtls.config.file={home}/no-such-file"))
            .args([
                "-cp",
                &format!("{home}/classes:{home}/jars/*"),
                "peer.Puppet",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(format!("{home}/java.log")).unwrap())
            .spawn()
            .unwrap();
        let reports = BufReader::new(process.stdout.take().unwrap());
        Self { process, reports }
    }

    fn exchange(&mut self, order: &Report) -> Result<Report, Box<dyn std::error::Error>> {
        let orders = self.process.stdin.as_mut().unwrap();
        orders.write_all(format!("{} {}\n", order.body.len(), order.line()).as_bytes())?;
        orders.write_all(&order.body)?;

        let mut line = String::new();
        self.reports.read_line(&mut line)?;
        let (len, fields) = line.split_once(' ').ok_or("it has ended")?;
        let mut body = vec![0; len.parse().map_err(|_| format!("it printed {line:?}"))?];
        self.reports.read_exact(&mut body)?;
        Ok(Report::parse(fields.trim_end(), body))
    }
}
