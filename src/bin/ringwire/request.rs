//! The request that the flags describe, in any protocol, and a client that sends it.

use std::env;
use std::sync::Arc;

use bytes::Bytes;
use ringwire::rocketmq::{self, AclSigner, Command, Header, RocketMq};
use ringwire::{CallError, Client, ClientBuilder, ClientSettings, Endpoint, Protocol, Runtime};

use crate::flags::{self, misuse};
use crate::target::{Dial, Scheme, Url};
use crate::text;

/// The flags that say what to send.
#[derive(Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "RocketMQ request")]
pub struct RequestFlags {
    /// The request code; bench defaults to 9000, the echo of serve
    #[arg(long, allow_negative_numbers = true)]
    code: Option<i32>,
    /// An ext field; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::pair)]
    ext: Vec<(String, String)>,
    /// The remark
    #[arg(long, value_name = "TEXT")]
    remark: Option<String>,
    /// The body: this text, @FILE, or @- for stdin
    #[arg(long, value_name = "TEXT|@FILE", value_parser = flags::content)]
    body: Option<Bytes>,
    /// The header's format [default: json]
    #[arg(long, value_name = "FORMAT")]
    header: Option<Format>,
}

impl RequestFlags {
    /// Fills the gaps with the echo request of `serve`, and a payload of `size` bytes.
    pub fn default_to_echo(&mut self, scheme: Scheme, size: Option<usize>) -> anyhow::Result<()> {
        let payload = |size| -> String { ('a'..='z').cycle().take(size).collect() };
        match scheme {
            Scheme::RocketMq => {
                let echoes = matches!(self.code.get_or_insert(9000), 9000 | 9001);
                let size = size.unwrap_or(if echoes { 128 } else { 0 });
                self.body.get_or_insert_with(|| payload(size).into());
            }
        }
        Ok(())
    }
}

/// A request and where it goes.
pub struct Request {
    endpoints: Vec<Endpoint>,
    pub settings: ClientSettings,
    message: Message,
}

impl Request {
    pub fn new(url: &Url, flags: &RequestFlags, dial: &Dial) -> anyhow::Result<Self> {
        let message = match url.scheme {
            Scheme::RocketMq => Message::rocketmq(flags, dial)?,
        };
        Ok(Self {
            endpoints: url.endpoints.clone(),
            settings: dial.settings(),
            message,
        })
    }

    /// A client of its own, which has not connected yet.
    pub fn caller(&self, runtime: &Runtime) -> Result<Caller, ringwire::Error> {
        Ok(match &self.message {
            Message::RocketMq(command, protocol, signer) => {
                let mut builder = self.builder(runtime).protocol(protocol.clone());
                if let Some(signer) = signer {
                    builder = builder.hook(signer.clone());
                }
                Caller::RocketMq(builder.build()?, command.clone())
            }
        })
    }

    /// Such as `RocketMQ code 9000, 128 B`.
    pub fn describe(&self) -> String {
        match &self.message {
            Message::RocketMq(command, ..) => {
                let size = text::size(command.body_len() as u64);
                format!("RocketMQ code {}, {size}", command.code())
            }
        }
    }

    fn builder<P: Protocol>(&self, runtime: &Runtime) -> ClientBuilder<P> {
        Client::builder()
            .runtime(runtime)
            .endpoints(self.endpoints.clone())
            .configure(|settings| *settings = self.settings.clone())
    }
}

/// A client, with the request that it sends.
pub enum Caller {
    RocketMq(rocketmq::Client, Command),
}

impl Caller {
    pub async fn connect(&self) -> Result<(), CallError> {
        match self {
            Self::RocketMq(client, _) => client.connect().await,
        }
    }

    pub async fn call(&self) -> Result<Reply, CallError> {
        match self {
            Self::RocketMq(client, command) => {
                client.call(command.clone()).await.map(Reply::RocketMq)
            }
        }
    }

    pub async fn send(&self) -> Result<(), CallError> {
        match self {
            Self::RocketMq(client, command) => client.send(command.clone()).await,
        }
    }

    pub async fn close(&self) {
        match self {
            Self::RocketMq(client, _) => client.close().await,
        }
    }
}

pub enum Reply {
    RocketMq(Command),
}

impl Reply {
    /// Zero for success.
    pub fn code(&self) -> i32 {
        match self {
            Self::RocketMq(command) => command.code(),
        }
    }

    /// Such as `code 3`.
    pub fn label(&self) -> String {
        match self {
            Self::RocketMq(command) => format!("code {}", command.code()),
        }
    }

    /// What the server had to say about a failure, not escaped.
    pub fn complaint(&self) -> Option<String> {
        match self {
            Self::RocketMq(command) => command.remark().map(|remark| remark.trim().into()),
        }
    }
}

enum Message {
    RocketMq(Command, RocketMq, Option<Arc<AclSigner>>),
}

impl Message {
    fn rocketmq(flags: &RequestFlags, dial: &Dial) -> anyhow::Result<Self> {
        let missing = || misuse("a RocketMQ request needs --code, such as --code 105");
        let mut command = Command::new(flags.code.ok_or_else(missing)?)
            .with_body(flags.body.clone().unwrap_or_default());
        if let Some(remark) = &flags.remark {
            command.set_remark(remark);
        }
        for (key, value) in &flags.ext {
            command.set_ext(key, value);
        }
        let mut protocol = RocketMq::new().header(match flags.header {
            None | Some(Format::Json) => Header::Json,
            Some(Format::Binary) => Header::Binary,
        });
        if let Some(bytes) = dial.max_frame {
            protocol = protocol.max_frame(bytes);
        }
        Ok(Self::RocketMq(command, protocol, signer()?.map(Arc::new)))
    }
}

/// Credentials come from the environment, because every user of a machine can see flags.
fn signer() -> anyhow::Result<Option<AclSigner>> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let signer = match ["RINGWIRE_ACCESS_KEY", "RINGWIRE_SECRET_KEY"].map(variable) {
        [None, None] => return Ok(None),
        [Some(access_key), Some(secret)] => AclSigner::new(access_key, secret),
        _ => {
            return Err(misuse(
                "set both RINGWIRE_ACCESS_KEY and RINGWIRE_SECRET_KEY, or neither",
            ));
        }
    };
    Ok(Some(match variable("RINGWIRE_SECURITY_TOKEN") {
        Some(token) => signer.with_token(token),
        None => signer,
    }))
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Json,
    Binary,
}
