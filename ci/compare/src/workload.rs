//! What the servers are asked to do.

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    pub connections: usize,
    /// Calls in flight on each connection.
    pub depth: usize,
    /// Bytes in the body of a reply.
    pub body: usize,
    /// The CPUs that a server gets.
    pub cores: usize,
    /// The calls a second at which latency is measured, if it is.
    pub rate: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A RocketMQ echo with a bare binary header.
    Echo,
    /// The same with a JSON header and [`EXT_FIELDS`].
    Json,
    /// The same with a binary header and [`EXT_FIELDS`]: what the floor gets in place of JSON.
    Fields,
    Tls,
    /// A small request, whose reply comes from a file.
    File,
    Dubbo,
}

impl Workload {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|workload| workload.name == name)
    }

    const fn new(name: &'static str, title: &'static str, shape: (usize, usize)) -> Self {
        Self {
            name,
            title,
            kind: Kind::Echo,
            connections: shape.0,
            depth: shape.1,
            body: 128,
            cores: 1,
            rate: None,
        }
    }

    const fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    const fn body(self, body: usize) -> Self {
        Self { body, ..self }
    }

    const fn cores(self, cores: usize) -> Self {
        Self { cores, ..self }
    }

    const fn rate(self, rate: u32) -> Self {
        let rate = Some(rate);
        Self { rate, ..self }
    }
}

/// In the order of measuring. A JVM lives through them, so those that swell its memory or teach its
/// compiler other paths come late.
#[rustfmt::skip]
pub const ALL: &[Workload] = &[
    Workload::new("4x64", "4×64", (4, 64)).rate(10_000),
    Workload::new("1x1", "1×1", (1, 1)).rate(5_000),
    Workload::new("10x1", "10×1", (10, 1)),
    Workload::new("64x1", "64×1", (64, 1)).rate(10_000),
    Workload::new("1000x1", "1000×1", (1000, 1)).rate(10_000),
    Workload::new("10000x1", "10,000×1", (10_000, 1)),
    Workload::new("json", "4×64, JSON", (4, 64)).kind(Kind::Json).rate(10_000),
    Workload::new("64k", "4×8, 64 KiB", (4, 8)).body(64 << 10).rate(2_000),
    Workload::new("body-128", "128 B", (4, 2)),
    Workload::new("body-4k", "4 KiB", (4, 2)).body(4 << 10),
    Workload::new("body-128k", "128 KiB", (4, 2)).body(128 << 10),
    Workload::new("body-4m", "4 MiB", (4, 2)).body(4 << 20),
    Workload::new("file-64k", "4×8, file, 64 KiB", (4, 8)).kind(Kind::File).body(64 << 10).rate(2_000),
    Workload::new("file-1m", "4×2, file, 1 MiB", (4, 2)).kind(Kind::File).body(1 << 20),
    Workload::new("tls", "4×64, TLS", (4, 64)).kind(Kind::Tls).rate(5_000),
    Workload::new("dubbo-4x64", "Dubbo, 4×64", (4, 64)).kind(Kind::Dubbo).rate(5_000),
    Workload::new("dubbo-64x1", "Dubbo, 64×1", (64, 1)).kind(Kind::Dubbo),
    Workload::new("two-4x64", "4×64, two cores", (4, 64)).cores(2),
    Workload::new("two-64x1", "64×1, two cores", (64, 1)).cores(2),
];

/// What a producer sends with a message. The properties' separators need escapes in JSON.
pub const EXT_FIELDS: [(&str, &str); 13] = [
    ("a", "checkout_producers"),
    ("b", "PaymentSettled"),
    ("c", "TBW102"),
    ("d", "4"),
    ("e", "1"),
    ("f", "0"),
    ("g", "1767225600000"),
    ("h", "0"),
    (
        "i",
        "TAGS\x01card\x02WAIT\x01true\x02UNIQ_KEY\x010A0000071F4018B4AAC25C3E91D70042",
    ),
    ("j", "0"),
    ("k", "false"),
    ("m", "false"),
    ("n", "broker-b"),
];

pub const ECHO: u16 = 9000;
pub const READ_FILE: u16 = 9002;
