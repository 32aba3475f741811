//! The servers that are compared, and how each is started. Paths are those that ci/compare.sh fills.

use crate::workload::{Format, Handler, Workload};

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
    Netty,
    RocketMq {
        tuned: bool,
    },
    Transport,
    /// With this dispatcher.
    Dubbo(&'static str),
}

impl Peer {
    pub fn serves(&self, workload: &Workload) -> bool {
        let (format, handler) = (workload.format, workload.handler);
        match self.program {
            Program::Floor => format == Format::Binary && handler == Handler::Echo,
            Program::Ringwire(_) => true,
            Program::Netty | Program::RocketMq { .. } => format != Format::Dubbo,
            Program::Transport => format != Format::Dubbo && handler != Handler::File,
            // This dispatcher has a pool already, so each call would pass through two.
            Program::Dubbo("all") if handler == Handler::Pool => false,
            Program::Dubbo(_) => format == Format::Dubbo,
        }
    }

    /// The workload as this peer is asked for it. `ringwire serve` waits or uses a pool by its flags.
    pub fn share(&self, workload: Workload) -> Workload {
        match (self.program, workload.handler) {
            (Program::Ringwire(_), Handler::Wait | Handler::Pool) => {
                workload.handler(Handler::Echo)
            }
            _ => workload,
        }
    }

    pub fn is_java(&self) -> bool {
        use Program::{Dubbo, Netty, RocketMq};
        matches!(self.program, Netty | RocketMq { .. } | Dubbo(_))
    }

    /// A line for `sh`, which finds the binaries in variables.
    pub fn command(&self, workload: &Workload, port: u16) -> String {
        let echo = format!("peer.EchoServer {port} {CERTIFICATE} {KEY} {FILE}");
        match self.program {
            Program::Floor => format!(r#""$COMPARE" floor {port}"#),
            Program::Ringwire(backend) if workload.handler == Handler::File => {
                format!(r#""$FILE_SERVER" {port} {backend} {FILE}"#)
            }
            Program::Ringwire(backend) => {
                let flags = match (workload.format, workload.handler) {
                    (Format::Tls, _) => &format!("--tls-cert {CERTIFICATE} --tls-key {KEY}"),
                    (_, Handler::Wait) => "--delay 1ms",
                    (_, Handler::Pool) => "--dispatch all --workers 4 --queue 1024",
                    _ => "",
                };
                let place = format!("--listen 127.0.0.1:{port} --cores 1 --backend {backend}");
                format!(r#""$RINGWIRE" serve {place} {flags}"#)
            }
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

/// The peer that others are given as multiples of.
pub const BASELINE: Peer = peer("uring", "ringwire", Program::Ringwire("uring"));

#[rustfmt::skip]
pub const ALL: &[Peer] = &[
    BASELINE,
    peer("epoll", "ringwire, epoll", Program::Ringwire("epoll")),
    peer("tokio-uring", "ringwire, tokio-uring", Program::Ringwire("tokio-uring")),
    peer("floor", "Floor", Program::Floor),
    peer("netty", "Bare Netty", Program::Netty),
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
