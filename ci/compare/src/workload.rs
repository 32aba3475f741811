//! What the servers are asked to do.

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub format: Format,
    pub handler: Handler,
    pub connections: usize,
    /// Calls in flight on each connection.
    pub depth: usize,
    /// Bytes in the body of a RocketMQ reply.
    pub body: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// RocketMQ with a bare binary header.
    Binary,
    /// The same over TLS.
    Tls,
    /// RocketMQ with a JSON header and [`EXT_FIELDS`].
    Json,
    /// A Dubbo call whose argument is an object.
    Dubbo,
}

/// Each number is the RocketMQ request code that asks for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    /// Returns the body or the argument.
    Echo = 9000,
    /// Also reads each ext field and sets it on the reply.
    Fields = 9001,
    /// Returns as many bytes of a file as the body says.
    File = 9002,
    /// Echoes after a millisecond, and holds no thread meanwhile.
    Wait = 9003,
    /// Echoes on a pool of four threads.
    Pool = 9004,
}

impl Workload {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().copied().find(|workload| workload.name == name)
    }

    /// Such as `4×64`.
    pub fn shape(&self) -> String {
        format!("{}×{}", self.connections, self.depth)
    }

    const fn new(name: &'static str, title: &'static str, shape: (usize, usize)) -> Self {
        Self {
            name,
            title,
            format: Format::Binary,
            handler: Handler::Echo,
            connections: shape.0,
            depth: shape.1,
            body: 128,
        }
    }

    const fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    pub const fn handler(self, handler: Handler) -> Self {
        Self { handler, ..self }
    }

    const fn body(self, body: usize) -> Self {
        Self { body, ..self }
    }
}

/// In the order of measuring. A JVM lives through them, so those that swell its memory or teach its
/// compiler other paths come late.
#[rustfmt::skip]
pub const ALL: &[Workload] = &[
    Workload::new("4x64", "Echo", (4, 64)),
    Workload::new("1x1", "Echo", (1, 1)),
    Workload::new("64x1", "Echo", (64, 1)),
    Workload::new("1000x1", "Echo", (1000, 1)),
    Workload::new("10000x1", "Echo", (10_000, 1)),
    Workload::new("json", "JSON, 13 fields unread", (4, 64)).format(Format::Json),
    Workload::new("fields", "JSON, 13 fields read and set", (4, 64)).format(Format::Json).handler(Handler::Fields),
    Workload::new("pool", "A worker pool", (4, 64)).handler(Handler::Pool),
    Workload::new("wait", "A handler that waits 1 ms", (16, 256)).handler(Handler::Wait),
    Workload::new("4k", "Echo of 4 KiB", (4, 64)).body(4 << 10),
    Workload::new("64k", "Echo of 64 KiB", (4, 8)).body(64 << 10),
    Workload::new("4m", "Echo of 4 MiB", (4, 2)).body(4 << 20),
    Workload::new("file-64k", "64 KiB from a file", (4, 8)).handler(Handler::File).body(64 << 10),
    Workload::new("file-1m", "1 MiB from a file", (4, 2)).handler(Handler::File).body(1 << 20),
    Workload::new("tls", "Echo over TLS", (4, 64)).format(Format::Tls),
    Workload::new("dubbo", "A Dubbo object", (4, 64)).format(Format::Dubbo),
    Workload::new("dubbo-64x1", "A Dubbo object", (64, 1)).format(Format::Dubbo),
    Workload::new("dubbo-pool", "The object on a worker pool", (4, 64)).format(Format::Dubbo).handler(Handler::Pool),
    Workload::new("dubbo-wait", "The object after 1 ms", (16, 256)).format(Format::Dubbo).handler(Handler::Wait),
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
