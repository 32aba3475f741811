//! The servers that are compared, and how each is started. Paths are those that ci/compare.sh fills.

use crate::workload::{Kind, Workload};

pub struct Peer {
    pub name: &'static str,
    pub title: &'static str,
    pub program: Program,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Floor,
    /// With this back end.
    Ringwire(&'static str),
    /// With these flags, for one workload.
    Variant(&'static str, &'static str),
    Netty,
    RocketMq {
        tuned: bool,
    },
    Transport,
    /// With this dispatcher.
    Dubbo(&'static str),
}

impl Peer {
    /// The peer that others are given as multiples of.
    pub fn baseline(workload: &Workload) -> &'static Self {
        let first = ALL.iter().find(|peer| peer.serves(workload));
        first.expect("ringwire serves every workload")
    }

    pub fn serves(&self, workload: &Workload) -> bool {
        let Workload { kind, cores, .. } = *workload;
        match self.program {
            Program::Floor => matches!(kind, Kind::Echo | Kind::Json) && cores == 1,
            Program::Ringwire(_) => true,
            Program::Variant(_, only) => workload.name == only,
            Program::Netty | Program::RocketMq { .. } => kind != Kind::Dubbo,
            Program::Transport => !matches!(kind, Kind::Dubbo | Kind::File),
            Program::Dubbo(_) => kind == Kind::Dubbo,
        }
    }

    /// The workload as this peer gets it.
    pub fn share(&self, workload: Workload) -> Workload {
        let kind = match (self.program, workload.kind) {
            (Program::Floor, Kind::Json) => Kind::Fields,
            (_, kind) => kind,
        };
        Workload { kind, ..workload }
    }

    pub fn is_java(&self) -> bool {
        use Program::{Dubbo, Netty, RocketMq};
        matches!(self.program, Netty | RocketMq { .. } | Dubbo(_))
    }

    /// A line for `sh`, which finds the binaries in variables.
    pub fn command(&self, workload: &Workload, port: u16) -> String {
        let serve = |flags: &str| {
            let cores = workload.cores;
            let tls = match workload.kind {
                Kind::Tls => format!("--tls-cert {CERTIFICATE} --tls-key {KEY}"),
                _ => String::new(),
            };
            format!(r#""$RINGWIRE" serve --listen 127.0.0.1:{port} --cores {cores} {flags} {tls}"#)
        };
        let echo = format!("peer.EchoServer {port} {CERTIFICATE} {KEY} {FILE}");
        match self.program {
            Program::Floor => format!(r#""$COMPARE" floor {port}"#),
            Program::Ringwire(backend) if workload.kind == Kind::File => {
                format!(r#""$FILE_SERVER" {port} {backend} {FILE}"#)
            }
            Program::Ringwire(backend) => serve(&format!("--backend {backend}")),
            Program::Variant(flags, _) => serve(&format!("--backend uring {flags}")),
            Program::Netty => format!("java {TUNED} @target/compare/netty.args {echo}"),
            Program::RocketMq { tuned } => {
                let flags = if tuned { TUNED } else { "" };
                format!("java {flags} -Dtuned={tuned} @target/compare/rocketmq.args {echo}")
            }
            Program::Transport => format!(r#""$TRANSPORT" {port} {CERTIFICATE} {KEY}"#),
            Program::Dubbo(dispatcher) => {
                format!(
                    "java @target/peers/dubbo/3.3/arguments peer.EchoProvider {port} {dispatcher}"
                )
            }
        }
    }
}

const fn peer(name: &'static str, title: &'static str, program: Program) -> Peer {
    Peer {
        name,
        title,
        program,
    }
}

#[rustfmt::skip]
pub const ALL: &[Peer] = &[
    peer("floor", "Floor", Program::Floor),
    peer("uring", "ringwire, uring", Program::Ringwire("uring")),
    peer("tokio-uring", "ringwire, tokio-uring", Program::Ringwire("tokio-uring")),
    peer("epoll", "ringwire, epoll", Program::Ringwire("epoll")),
    peer("busy-poll", "ringwire, uring, busy poll", Program::Variant("--busy-poll 50us", "1x1")),
    peer("workers", "ringwire, uring, 4 workers", Program::Variant("--dispatch all --workers 4 --queue 1024", "4x64")),
    peer("netty", "Netty echo", Program::Netty),
    peer("rocketmq-tuned", "RocketMQ, tuned", Program::RocketMq { tuned: true }),
    peer("rocketmq", "RocketMQ, stock", Program::RocketMq { tuned: false }),
    peer("transport", "rocketmq-transport", Program::Transport),
    peer("dubbo-direct", "Dubbo, direct", Program::Dubbo("direct")),
    peer("dubbo", "Dubbo, stock", Program::Dubbo("all")),
];

pub const CERTIFICATE: &str = "target/compare/certificate.pem";
const KEY: &str = "target/compare/key.pem";
const FILE: &str = "target/compare/bodies";

/// Turns Netty's safety nets off, and picks the collector with the cheapest barriers.
const TUNED: &str = "-XX:+UseSerialGC -Dio.netty.leakDetection.level=disabled \
    -Dio.netty.buffer.checkAccessible=false -Dio.netty.buffer.checkBounds=false";
