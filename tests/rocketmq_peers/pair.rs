//! A connection between Java and us, over which either can call the other.

use std::net::SocketAddr;

use ringwire::rocketmq::{Client, Command, Header, RocketMq};
use ringwire::{Call, CallError, Channel, Runtime, Server};

use crate::java::Java;
use crate::ours::{self, Inbox};
use crate::support::{PATIENCE, on_each_backend, serve};
use crate::{FORMATS, plain};

pub struct Pair {
    pub java: Java,
    pub inbox: Inbox,
    /// The format of both sides' requests.
    pub header: Header,
    ours: Ours,
}

/// Which of the two Java is.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Client,
    Server,
}

/// Runs `scenario` on each back end, with Java in each role, and in each header format.
pub fn on_each_pair(scenario: impl Fn(&Pair)) {
    on_each_backend(|runtime| {
        for role in [Role::Client, Role::Server] {
            for header in FORMATS {
                println!("Java is the {role:?}, and headers are {header:?}");
                scenario(&Pair::new(runtime, role, header, |address| address));
            }
        }
    });
}

impl Pair {
    /// `via` turns the server's address into the one that the client dials.
    pub fn new(
        runtime: &Runtime,
        role: Role,
        header: Header,
        via: impl FnOnce(SocketAddr) -> SocketAddr,
    ) -> Self {
        let (router, inbox) = ours::router();
        let protocol = RocketMq::new().header(header);
        let (java, ours) = match role {
            Role::Client => {
                let _server = serve(runtime, router.protocol(protocol));
                let java = Java::client(via(_server.local_addr()), &[]).writing(header);
                java.call(&plain("hello"));
                let channel = inbox.mirrored().channel().clone();
                (java, Ours::Server { _server, channel })
            }
            Role::Server => {
                let (java, address) = Java::server(&[]);
                let client = ours::client(runtime, via(address)).router(router);
                let client = client.protocol(protocol).build().unwrap();
                client.call(plain("hello")).wait().unwrap();
                java.received();
                (java.writing(header), Ours::Client(client))
            }
        };
        Self {
            java,
            inbox,
            header,
            ours,
        }
    }

    /// Our call to Java.
    pub fn call(&self, request: Command) -> Call<RocketMq> {
        match &self.ours {
            Ours::Client(client) => client.call(request),
            Ours::Server { channel, .. } => channel.call(request).timeout(PATIENCE),
        }
    }

    /// Our one-way request to Java.
    pub fn send(&self, request: Command) -> Result<(), CallError> {
        match &self.ours {
            Ours::Client(client) => client.send(request).wait(),
            Ours::Server { channel, .. } => channel.send(request).timeout(PATIENCE).wait(),
        }
    }
}

enum Ours {
    Client(Client),
    Server { _server: Server, channel: Channel },
}
